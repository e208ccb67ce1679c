apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    # A pod on the host's network would escape the policy below.
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: agents
automountServiceAccountToken: false
---
# Every pod here can reach the gateway and nothing else, not even the cluster's DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-to-the-gateway
  namespace: agents
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: effectgate
          podSelector:
            matchLabels:
              app.kubernetes.io/name: effectgate
      ports:
        - port: 3128
        - port: 8080
