# For KubeRay 1.7, which makes the token and keeps it in a Secret named after the cluster.
# Apply storage.yaml and mlflow.yaml first, and put your own copies of the images in place of rl-service:*.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rl-service
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {idleTimeoutSeconds: 120}
  headGroupSpec:
    # The head runs the launcher and no trials, so keep it off spot machines.
    rayStartParams: {num-cpus: "0"}
    template:
      spec: &pod
        securityContext: {runAsNonRoot: true, fsGroup: 1000}
        # KubeRay replaces the image's init process. This gives each pod one that reaps.
        shareProcessNamespace: true
        volumes:
          - {name: results, persistentVolumeClaim: {claimName: rl-service-results}}
        containers:
          - &node
            name: ray
            image: rl-service:cpu
            volumeMounts: [{name: results, mountPath: /results}]
            env:
              - {name: RL_SERVICE_OUTPUT, value: /results}
              - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
              - {name: RL_SERVICE_WAIT_FOR_NODES_S, value: "3600"}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            resources:
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 32
      rayStartParams: {}
      template:
        spec:
          <<: *pod
          containers:
            - <<: *node
              resources:
                limits: {cpu: "8", memory: 32Gi}
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          <<: *pod
          containers:
            - <<: *node
              image: rl-service:cuda
              resources:
                limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
