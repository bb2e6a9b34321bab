description: SMiRL learns Tetris without ever seeing the score.
env: {id: rl_service/Tetris-v0}
algorithm:
  name: dqn
  lr: 1e-3
  gamma: 0.9
  hiddens: [128, 128]
  train_batch_size: 128
  updates_per_env_step: 0.125
  replay_capacity: 2e5
  tau: 0.02
  epsilon: [[0, 1], [8e4, 0.01]]
rewards:
  smirl: {density: bernoulli}
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 100}
stop: {env_steps: 2e5}
seeds: 3
variants:
  smirl: {}
  oracle: {rewards: {task: {weight: 0.1}}}
  random: {algorithm: {name: random}}
claims:
  - {metric: eval/deaths, variant: smirl, below: 0.5, seeds: all}
  - {metric: eval/rows, variant: smirl, above: 72, seeds: all}
  - {metric: eval/rows, variant: smirl, above: random, times: 2}
profiles:
  paper: {seeds: 6, stop: {env_steps: 3e6}}
