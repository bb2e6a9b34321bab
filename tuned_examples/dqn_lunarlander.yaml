description: DQN lands the lander, on the task's own reward.
env: {id: LunarLander-v3}
algorithm:
  name: dqn
  lr: [[0, 1e-3], [1.5e5, 2e-5]]
  gamma: 0.995
  hiddens: [128, 128]
  dueling: true
  normalize_observations: true
  n_step: 5
  train_batch_size: 128
  updates_per_env_step: 0.25
  tau: 0.01
  epsilon: [[0, 1], [3e4, 0.05]]
evaluation: {episodes: 20, interval: 3e4}
stop: {env_steps: 1.5e5}
seeds: 3
claims:
  - {metric: eval/task_return, above: 150}
