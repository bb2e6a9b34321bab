description: >-
  With its density fixed on one picture of a board, and no task reward, SMiRL builds that picture.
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
  smirl: {density: bernoulli, prior: data/tower.csv, frozen: true, observe: false}
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 50}
stop: {env_steps: 2e5}
seeds: 3
variants:
  imitation: {}
  random: {algorithm: {name: random}, stop: {env_steps: 8192}}
claims:
  - {metric: eval/reward/smirl, variant: imitation, above: random}
figures:
  - {curves: [eval/reward/smirl], title: Log-probability of the board under the picture}
profiles:
  paper: {seeds: 6, stop: {env_steps: 3e6}}
