description: >-
  The only calm room lies at the end of a surprising walk. SMiRL alone stays near the start; with a count bonus it
  finds the room and stays there (Figure 5 of the SMiRL paper).
env: {id: rl_service/HauntedHouse-v0, kwargs: {show_position: true}}
algorithm:
  name: ppo
  lr: 1e-3
  gamma: 0.98
  hiddens: [64, 64]
  train_batch_size: 8192
  minibatch_size: 1024
  num_epochs: 3
  entropy_coeff: 0.01
  normalize_values: false
rewards:
  smirl: {density: bernoulli}
resources: {num_envs_per_env_runner: 128}
evaluation: {episodes: 100, explore: true}
stop: {env_steps: 1.5e6}
seeds: 3
variants:
  smirl: {}
  # The last two features are the agent's row and column, in sixteenths.
  smirl_count: {rewards: {smirl: {density: bernoulli}, count: {features: [147, 148], bin_width: 0.0625, weight: 100}}}
  random: {algorithm: {name: random}, stop: {env_steps: 8192}}
claims:
  - {metric: eval/reached_safe_room, variant: smirl_count, above: 0.5}
  - {metric: eval/reached_safe_room, variant: smirl_count, above: smirl}
figures:
  - {arrays: visits, title: Where each went}
  - {curves: [eval/reached_safe_room, eval/caught], title: Escapes and captures}
profiles:
  paper: {seeds: 6, stop: {env_steps: 1e7}}
