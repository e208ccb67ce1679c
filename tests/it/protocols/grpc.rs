//! gRPC's own client and server, with the broker between them.

use super::*;

const RULES: &str = "
read = ['POST /t.Store/Get', 'POST /t.Store/Count', 'POST /t.Store/Chat']
write = ['POST /t.Store/Put']
";

struct Scene {
    agent: Agent,
    broker: Broker,
    server: Peer,
}

impl Scene {
    fn start() -> Option<Self> {
        let server = Peer::start("grpc_peer.py")?;
        let plain = server.service("plain", &format!("http://{API}"), 1);
        let broker = Broker::start(&(server.service("api", &url(""), 0) + &plain + LISTENERS));
        let rules = format!("[[http]]\nservice = 'api'{RULES}[[http]]\nservice = 'plain'{RULES}");
        Some(Self {
            agent: broker.grant(&rules),
            broker,
            server,
        })
    }

    fn call(&self, port: u16, words: &str) -> String {
        (self.agent).ok(&format!(
            "{} call {API}:{port} {words}",
            self.server.command
        ))
    }
}

#[test]
fn unary_and_streaming_calls_pass_scrubbed_and_another_is_refused() {
    let Some(scene) = Scene::start() else { return };
    let masked = masked();
    let echoed = format!("{} {masked} b'{masked}'", masked.repeat(50));
    for port in [443, 80] {
        assert_eq!(scene.call(port, "Get plain"), echoed);
        assert_eq!(scene.call(port, "Count 3"), "0 1 2");
        // A message that ends as the credential starts must not wait for the next.
        assert_eq!(scene.call(port, "Chat one canary"), "one\ncanary\n0 more");
        let refusal = scene.call(port, "Drop all");
        let start = "PERMISSION_DENIED effectgate: request_not_granted";
        assert!(refusal.starts_with(start), "{refusal}");
    }
    assert_eq!(scene.call(443, "Get gzip"), echoed);
    let calls = scene.server.calls().join(" ");
    assert_eq!(calls, "Get Count Chat Get Count Chat Get");
    assert!(scene.broker.effects().is_empty());
}

#[test]
fn a_denied_call_stays_denied_and_its_twin_works_over_every_listener() {
    let Some(scene) = Scene::start() else { return };
    let (at, key) = (scene.broker.listeners(), scene.agent.token());
    let ways = [
        (443, String::new()),
        (443, format!("grpc_proxy=http://{}", at[0])),
        (443, format!("DIAL={}", at[1])),
        (443, format!("DIAL=unix:{}", at[2])),
        (80, format!("DIAL={} PREFIX=/plain KEY={key}", at[3])),
    ];
    for (port, way) in &ways {
        let client = &scene.server.command;
        let call = |words| (scene.agent).ok(&format!("{way} {client} call {API}:{port} {words}"));
        let refusal = call("Drop all");
        let start = "PERMISSION_DENIED effectgate: request_not_granted";
        assert!(refusal.starts_with(start), "{way}: {refusal}");
        assert_eq!(call("Put apples"), "apples", "{way}");
    }
    assert_eq!(scene.server.calls(), ["Put"; 5]);
    assert_eq!(scene.broker.outcomes(), ["http committed"; 5]);
}

#[test]
fn a_write_is_judged_by_its_grpc_status_and_can_be_replayed() {
    let Some(scene) = Scene::start() else { return };
    for _ in 0..2 {
        assert_eq!(scene.call(443, "Put apples key-1"), "apples");
    }
    for status in ["NOT_FOUND", "UNAVAILABLE"] {
        let said = scene.call(443, &format!("Put {status}"));
        assert_eq!(said, format!("{status} not for {}", masked()));
    }
    let held = scene.call(443, "Put UNAVAILABLE");
    assert!(
        held.starts_with("UNKNOWN effectgate: effect_unknown"),
        "{held}"
    );
    let outcomes = ["http committed", "http failed", "http unknown"];
    assert_eq!(scene.broker.outcomes(), outcomes);
    assert_eq!(scene.server.calls(), ["Put"; 3]);
}

#[test]
fn a_stream_ends_with_its_grant_and_says_why() {
    let Some(scene) = Scene::start() else { return };
    let said = std::thread::scope(|scope| {
        let client = scope.spawn(|| scene.call(443, "Chat stay"));
        scene.broker.audited("path", "/t.Store/Chat");
        scene.broker.revoke(&scene.agent);
        client.join().unwrap()
    });
    assert!(
        said.contains("PERMISSION_DENIED effectgate: grant_revoked"),
        "{said}"
    );
}
