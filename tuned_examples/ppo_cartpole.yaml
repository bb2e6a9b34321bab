description: PPO balances the pole, on the task's own reward.
env: {id: CartPole-v1}
algorithm: {name: ppo, lr: 1e-3, gamma: 0.98, train_batch_size: 1000, minibatch_size: 250}
evaluation: {episodes: 20}
stop: {env_steps: 1e5}
seeds: 3
claims:
  - {metric: eval/task_return, above: 475}
