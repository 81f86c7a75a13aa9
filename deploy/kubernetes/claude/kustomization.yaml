apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: executord
resources: [deployment.yaml]
components: [../base]
configMapGenerator:
  - name: executord-claude-link
    literals:
      - ANTHROPIC_ENVIRONMENT_ID=env_example
  - name: executord-claude-config
    files: [executord.yaml, claude.yaml]
