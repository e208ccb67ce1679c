apiVersion: v1
kind: Namespace
metadata:
  name: effectgate
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Service
metadata:
  name: effectgate
  namespace: effectgate
spec:
  # Choose a free address in the cluster's service range, and write it in effectgate.toml too.
  clusterIP: 10.96.0.80
  selector:
    app.kubernetes.io/name: effectgate
  ports:
    - { name: proxy, port: 3128 }
    - { name: reverse, port: 8080 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: effectgate
  namespace: effectgate
spec:
  # The ledger is a file, which one broker holds.
  replicas: 1
  serviceName: effectgate
  selector:
    matchLabels:
      app.kubernetes.io/name: effectgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: effectgate
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Above drain_delay and drain_timeout together.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open the keys to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: effectgate
          # Build it from deploy/docker/Dockerfile, push it to your registry, and name it here.
          image: effectgate:local
          imagePullPolicy: IfNotPresent
          ports:
            - { name: proxy, containerPort: 3128 }
            - { name: reverse, containerPort: 8080 }
            - { name: monitor, containerPort: 3130 }
          envFrom:
            - secretRef:
                name: effectgate
          readinessProbe:
            httpGet: { path: /readyz, port: monitor }
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: monitor }
            timeoutSeconds: 3
          # After a crash, a large ledger is checked before anything is served.
          startupProbe:
            httpGet: { path: /healthz, port: monitor }
            periodSeconds: 2
            failureThreshold: 150
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: settings, mountPath: /etc/effectgate, readOnly: true }
            - { name: state, mountPath: /var/lib/effectgate }
      volumes:
        - name: settings
          configMap:
            name: effectgate
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            # Pushes are spooled here, beside the ledger and the audit log.
            storage: 20Gi
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-from-agents
  namespace: effectgate
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: agents
      ports:
        - port: 3128
        - port: 8080
    # Name the namespace that your Prometheus runs in.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 3130
