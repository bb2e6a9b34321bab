description: >-
  An empty 12 x 12 lake whose far corner is exactly as many steps away as an episode has, so that random play
  never finds it. This is the task of RLlib's own curiosity example.
env:
  id: FrozenLake-v1
  max_episode_steps: 22
  kwargs:
    is_slippery: false
    desc: [SFFFFFFFFFFF, &ice FFFFFFFFFFFF, *ice, *ice, *ice, *ice, *ice, *ice, *ice, *ice, *ice, FFFFFFFFFFFG]
algorithm:
  name: ppo
  lr: 1e-3
  gamma: 0.95
  train_batch_size: 1024
  minibatch_size: 256
  num_epochs: 4
  entropy_coeff: 0.01
  normalize_values: false
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 1, video: false}
stop: {env_steps: 3.9e5}
seeds: 5
variants:
  icm: {rewards: {task: {}, icm: {feature_size: 32, hiddens: [64], normalize: scale, weight: 0.1, detach_features: true}}}
  rnd: {rewards: {task: {}, rnd: {feature_size: 32, hiddens: [64, 64], normalize: scale, weight: 0.1}}}
  count: {rewards: {task: {}, count: {normalize: none, weight: 0.1}}}
  none: {}
claims:
  - {metric: eval/task_return, variant: icm, above: 1, seeds: 4, by_env_steps: 3.9e5}
  - {metric: eval/task_return, variant: none, below: 0, seeds: all}
figures:
  - {curves: [eval/task_return, episode/task_return]}
