# Whatever a pod may reach, an agent's tools may reach.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: executord
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: health, protocol: TCP}
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # Link-local addresses are where clouds hand out the node's credentials. The last two are AWS's and Google's for IPv6.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [169.254.0.0/16]
        - ipBlock:
            cidr: "::/0"
            except: ["fe80::/10", "fd00:ec2::/32", "fd20:ce::254/128"]
