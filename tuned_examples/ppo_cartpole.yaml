description: PPO balances the pole, on the task's own reward.
env: {id: CartPole-v1}
algorithm: {name: ppo}
evaluation: {episodes: 20}
stop: {env_steps: 1e5}
seeds: 3
claims:
  - {metric: eval/task_return, above: 475}
