# What both fleets share. Apply ../bma or ../claude.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [namespace.yaml, network-policy.yaml]
patches:
  - path: pod.yaml
    target: {kind: StatefulSet|Deployment}
