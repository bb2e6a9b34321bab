# For Ray's cluster launcher: ray up cluster/aws.yaml, then ray dashboard cluster/aws.yaml for a tunnel to submit through.
# Fill in the four values in capitals.
# The instance profile needs access to the bucket, and for the autoscaler to EC2 and iam:PassRole on its own role.
cluster_name: rl-service
max_workers: 32
idle_timeout_minutes: 5

provider: {type: aws, region: us-west-2, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}
# `ray up` copies your ~/.ray/auth_token to the nodes.
auth_mode: token

docker:
  image: YOUR_IMAGE
  container_name: rl-service
  run_options:
    - --env=RL_SERVICE_OUTPUT=s3://YOUR_BUCKET/rl_results
    - --env=MLFLOW_TRACKING_URI=http://YOUR_MLFLOW_SERVER:5000
    - --env=RL_SERVICE_WAIT_FOR_NODES_S=3600
    - --env=RAY_USAGE_STATS_ENABLED=0
    - --env=MLFLOW_DISABLE_TELEMETRY=true

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config: &machine
      InstanceType: m7a.xlarge
      IamInstanceProfile: {Name: YOUR_INSTANCE_PROFILE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  cpu:
    min_workers: 0
    max_workers: 32
    resources: {}
    node_config:
      <<: *machine
      InstanceType: m7a.4xlarge
      InstanceMarketOptions: {MarketType: spot}

# The image has everything.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  # `ray up` switches usage statistics on, whatever the container's environment says.
  - >-
    ray start --head --disable-usage-stats --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
