apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: executord
resources: [statefulset.yaml]
components: [../base]
configMapGenerator:
  - name: executord-link
    literals:
      - BMA_BASE_URL=https://bma.example
      - BMA_ENVIRONMENT_ID=env_example
  - name: executord-config
    files: [executord.yaml]
