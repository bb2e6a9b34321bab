description: >-
  A humanoid slides towards a cliff. With no task reward, SMiRL learns to drop and brace on the ledge,
  because falling is surprising.
env: {id: rl_service/HumanoidCliff-v0}
algorithm:
  name: ppo
  lr: 5e-4
  gamma: 0.98
  hiddens: [128, 128]
  train_batch_size: 4096
  minibatch_size: 512
  num_epochs: 4
  initial_log_std: -0.5
  normalize_values: false
rewards:
  smirl: {density: gaussian}
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 50, interval: 6e4}
stop: {env_steps: 2.4e5}
seeds: 5
variants:
  smirl: {}
  # The controls learn nothing, so they get a token budget and more episodes.
  random: {algorithm: {name: random}, stop: {env_steps: 8192}, evaluation: {episodes: 200}}
  noop: {algorithm: {name: noop}, stop: {env_steps: 8192}}
claims:
  - {metric: eval/fell, variant: smirl, below: 0.1}
  - {metric: eval/fell, variant: random, above: 0.8}
  - {metric: eval/fell, variant: noop, above: 0.8}
figures:
  - {curves: [episode/fell, eval/fell], title: Falls in training and on fresh episodes}
profiles:
  paper:
    algorithm: {name: trpo, gamma: 0.95, hiddens: [256, 128], train_batch_size: 4096, max_kl: 0.2, initial_log_std: -0.5}
    seeds: 12
    stop: {env_steps: 1.8e6}
    variants:
      smirl_vae: {rewards: {smirl: {density: vae, latent_size: 32, kl_weight: 1}}}
      icm: {rewards: {icm: {feature_size: 32, hiddens: [64], normalize: scale}}}
      rnd: {rewards: {rnd: {}}}
      oracle: {rewards: {task: {}}}
