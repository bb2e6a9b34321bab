description: SAC swings the pendulum up, on the task's own reward.
env: {id: Pendulum-v1}
algorithm: {name: sac, lr: 1e-3, hiddens: [64, 64], train_batch_size: 128, gamma: 0.98}
evaluation: {episodes: 50, interval: 4000}
stop: {env_steps: 2e4}
seeds: 3
claims:
  - {metric: eval/task_return, above: -200}
