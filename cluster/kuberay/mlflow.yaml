# MLflow has no login, so it is not exposed outside the cluster: kubectl port-forward service/mlflow 5000
# It needs a database: kubectl create secret generic mlflow --from-literal=uri=postgresql://...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  selector:
    matchLabels: &labels {app: mlflow}
  template:
    metadata: {labels: *labels}
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      # Kubernetes would otherwise set MLFLOW_PORT to the Service's address.
      enableServiceLinks: false
      volumes:
        - {name: results, persistentVolumeClaim: {claimName: rl-service-results}}
      containers:
        - name: mlflow
          image: rl-service:cpu
          args: [mlflow, server, --host=0.0.0.0, --port=5000, --artifacts-destination=/results/mlflow_artifacts]
          volumeMounts: [{name: results, mountPath: /results}]
          env:
            - {name: MLFLOW_BACKEND_STORE_URI, valueFrom: {secretKeyRef: {name: mlflow, key: uri}}}
            - {name: MLFLOW_SERVER_ALLOWED_HOSTS, value: "mlflow:5000,localhost:5000,127.0.0.1:5000"}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          resources:
            limits: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports: [{port: 5000}]
