description: >-
  From a far room of ViZDoom's MyWayHome, the one reward is too distant for PPO to stumble on. ICM's bonus leads
  the agent to it (Figure 5 of the ICM paper).
env: {id: rl_service/MyWayHome-v0, kwargs: {spawn: sparse}, frame_stack: 4}
algorithm:
  name: ppo
  lr: 5e-4
  gamma: 0.99
  hiddens: [256]
  activation: relu
  train_batch_size: 2048
  minibatch_size: 256
  num_epochs: 2
  entropy_coeff: 0.005
resources: {num_envs_per_env_runner: 16}
evaluation: {episodes: 16, explore: true, interval: 2e5}
stop: {env_steps: 1e6}
seeds: 2
variants:
  icm: {rewards: {task: {weight: 10}, icm: {normalize: scale, weight: 0.3, detach_features: true}}}
  none: {rewards: {task: {weight: 10}}}
claims:
  - {metric: eval/success, variant: icm, above: 0.9}
figures:
  - {curves: [episode/success, episode/length], title: Success}
profiles:
  paper:
    env:
      kwargs: {spawn: {grid_search: [dense, sparse, very_sparse]}, noise: {grid_search: [false, true]}}
    seeds: 3
    stop: {env_steps: 2e7}
    claims: []
