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
  smirl_vae: {rewards: {smirl: {density: vae, latent_size: 16}}}
  icm: {rewards: {icm: {feature_size: 32, hiddens: [64], normalize: scale}}}
  rnd: {rewards: {rnd: {feature_size: 32, hiddens: [64, 64]}}}
  oracle: {rewards: {task: {weight: 0.1}}}
  joint: {rewards: {task: {weight: 0.1}, smirl: {density: bernoulli}}}
  random: {algorithm: {name: random}, stop: {env_steps: 8192}}
claims:
  - {metric: eval/deaths, variant: smirl, below: 0.5, seeds: all}
  - {metric: eval/rows, variant: smirl, above: 72, seeds: all}
  - {metric: eval/rows, variant: smirl, above: random, times: 2}
  - {metric: eval/deaths, variant: smirl, below: icm}
  - {metric: eval/deaths, variant: smirl, below: rnd}
figures:
  - {curves: [eval/deaths, eval/rows], title: Deaths and rows}
profiles:
  paper: {seeds: 6, stop: {env_steps: 3e6}}
