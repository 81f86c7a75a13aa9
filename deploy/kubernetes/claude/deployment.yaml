# Workers share the environment's key and its queue, so any number may run.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: executord-claude
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: executord-claude}
  template:
    metadata:
      labels: {app.kubernetes.io/name: executord-claude}
    spec:
      containers:
        - name: executord
          command: [executord-claude, worker, --config, /run/executord/config/claude.yaml]
          envFrom:
            - configMapRef: {name: executord-claude-link}
          env:
            - {name: ANTHROPIC_ENVIRONMENT_KEY_FILE, value: /run/executord/secret/key}
          volumeMounts:
            - {name: key, mountPath: /run/executord/secret, readOnly: true}
      volumes:
        - name: key
          secret: {secretName: executord-claude-key, defaultMode: 0440}
        - name: config
          configMap: {name: executord-claude-config}
        - name: state
          emptyDir: {sizeLimit: 10Gi}
