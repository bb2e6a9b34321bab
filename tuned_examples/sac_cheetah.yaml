description: >-
  SAC with its default settings on HalfCheetah. The bound is the return that CleanRL publishes for the v4 env at 1M steps.
  That is of training episodes, so actions are sampled here too.
env: {id: HalfCheetah-v5}
algorithm: {name: sac}
evaluation: {episodes: 10, explore: true, interval: 5e4, video: false}
stop: {env_steps: 1e6}
seeds: 1
claims:
  - {metric: eval/task_return, above: 9600}
