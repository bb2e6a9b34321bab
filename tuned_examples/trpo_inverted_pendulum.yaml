description: TRPO balances MuJoCo's inverted pendulum, on the task's own reward.
env: {id: InvertedPendulum-v5}
algorithm: {name: trpo, train_batch_size: 2000, minibatch_size: 250, max_kl: 0.01}
evaluation: {interval: 2e4}
stop: {env_steps: 1e5}
seeds: 3
claims:
  - {metric: eval/task_return, above: 950}
  - {metric: trpo/kl, below: 0.01, seeds: all}
