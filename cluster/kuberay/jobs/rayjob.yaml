# Runs specs on the cluster of raycluster.yaml, whose workers scale to none afterwards:
#   kubectl apply -f cluster/kuberay/jobs/rayjob.yaml
# These are in the image. Put your own on the shared volume, and give their absolute paths.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: smirl-paper
spec:
  entrypoint: rl-service tune smirl_tetris smirl_humanoid --profile paper
  clusterSelector: {ray.io/cluster: rl-service}
