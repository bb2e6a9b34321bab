description: >-
  PPO with its default settings on three MuJoCo robots. The bounds are the returns that CleanRL publishes for the v4 envs
  at 1M steps. Those are of training episodes, so actions are sampled here too.
env: {id: Hopper-v5}
algorithm: {name: ppo}
evaluation: {episodes: 25, explore: true, interval: 2.5e5, video: false}
stop: {env_steps: 1e6}
seeds: 3
variants:
  hopper: {}
  walker: {env: {id: Walker2d-v5}}
  cheetah: {env: {id: HalfCheetah-v5}}
claims:
  - {metric: eval/task_return, variant: hopper, above: 2383}
  - {metric: eval/task_return, variant: walker, above: 2288}
  - {metric: eval/task_return, variant: cheetah, above: 1443}
