# Two daemons with one key evict each other, so each replica has its own: the entry of the Secret
# executord-keys that has the pod's name. A pod is given no other entry.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: executord
spec:
  serviceName: executord
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: executord}
  template:
    metadata:
      labels: {app.kubernetes.io/name: executord}
    spec:
      containers:
        - name: executord
          args: [run]
          envFrom:
            - configMapRef: {name: executord-link}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: BMA_ENVIRONMENT_KEY_FILE, value: /run/executord/key}
          volumeMounts:
            - {name: keys, mountPath: /run/executord/key, subPathExpr: $(POD_NAME), readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: executord-keys, defaultMode: 0440}
        - name: config
          configMap: {name: executord-config}
  # The state holds the workspaces, and the record that keeps a tool call from running twice.
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: executord
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: executord}
  ports:
    - {name: health, port: 7421, targetPort: health}
