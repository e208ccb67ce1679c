name: effectgate

services:
  gateway:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    image: effectgate
    restart: unless-stopped
    stop_grace_period: 15s
    healthcheck:
      test: [CMD, curl, --fail-with-body, --silent, --noproxy, "*", "http://127.0.0.1:3130/readyz"]
      interval: 5s
    networks: [agents, outside]
    environment:
      FORGE_TOKEN: ${FORGE_TOKEN:?set FORGE_TOKEN to the forge's token}
    volumes:
      - ./effectgate.toml:/etc/effectgate/effectgate.toml:ro
      - ../../policy:/etc/effectgate/policy:ro
      - state:/var/lib/effectgate
    # It is on both networks, and must not route between them.
    sysctls:
      net.ipv4.ip_forward: 0
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  agent:
    # Any image that has your agent.
    image: ${AGENT_IMAGE:-buildpack-deps:bookworm-scm}
    profiles: [agent]
    depends_on:
      gateway: { condition: service_healthy }
    networks: [agents]
    volumes:
      # The exports and copies of the CA, at the paths that the exports name. Never the state itself.
      - ./task:/var/lib/effectgate:ro
    entrypoint: [sh, -c, '. /var/lib/effectgate/exports && exec "$$@"', sh]
    command: [bash]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

networks:
  agents:
    internal: true
    driver_opts:
      # Without this the host itself has an address on the network. It needs Docker Engine 28.
      com.docker.network.bridge.gateway_mode_ipv4: isolated
  outside: {}

volumes:
  state: {}
