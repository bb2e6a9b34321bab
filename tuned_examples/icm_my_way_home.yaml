description: >-
  PPO with and without ICM's bonus, from a room of ViZDoom's MyWayHome that is far from the one reward
  (Figure 5 of the ICM paper).
env: {id: rl_service/MyWayHome-v0, kwargs: {spawn: sparse, size: [24, 32]}, frame_stack: 4}
algorithm:
  name: ppo
  lr: [[0, 5e-4], [2e6, 4e-4], [3e6, 5e-5]]
  gamma: 0.995
  lambda: 0.97
  hiddens: [256]
  activation: relu
  train_batch_size: 1024
  minibatch_size: 128
  num_epochs: 2
  normalize_advantages: false
  entropy_coeff: 2e-4
  vf_loss_coeff: 0.05
  normalize_values: false
resources: {num_envs_per_env_runner: 8}
evaluation: {episodes: 24, explore: true, interval: 1e6}
stop: {env_steps: 3e6}
seeds: [5, 6]
variants:
  icm:
    algorithm: {intrinsic_gamma: 0.8}
    rewards:
      task: {weight: 3}
      icm: {feature_size: 128, beta: 0.8, normalize: standardize, clip: 3, weight: 0.005, batch_share: 0.25}
  none: {rewards: {task: {weight: 3}}}
claims:
  - {metric: eval/success, variant: icm, above: 0.9}
figures:
  - {curves: [episode/success, episode/cells_visited], title: Success and ground covered}
profiles:
  paper:
    env:
      kwargs: {spawn: {grid_search: [dense, sparse, very_sparse]}, noise: {grid_search: [false, true]}, size: 42}
    algorithm: {lr: 2e-4}
    seeds: 3
    stop: {env_steps: 2e7}
    variants:
      icm: {rewards: {icm: {feature_size: 288, beta: 0.2, batch_share: 1}}}
    claims: []
