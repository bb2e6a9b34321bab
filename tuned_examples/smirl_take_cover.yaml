description: >-
  From pixels and with no task reward, SMiRL learns to dodge fireballs (Figures 3 and 7 of the SMiRL paper).
env: {id: rl_service/TakeCover-v0, kwargs: {size: [24, 32]}, frame_stack: 4}
algorithm:
  name: ppo
  lr: [[0, 1e-3], [1e5, 1e-3], [2.5e5, 1e-4]]
  gamma: 0.97
  hiddens: [128]
  activation: relu
  train_batch_size: 1024
  minibatch_size: 128
  num_epochs: 3
  entropy_coeff: 0.003
  normalize_values: false
rewards:
  smirl: &smirl {prior_variance: 0.01, min_variance: 0.002, image_size: [10, 13]}
resources: {num_envs_per_env_runner: 16}
evaluation: {episodes: 16, explore: true, interval: 1e6}
stop: {env_steps: 2.5e5}
seeds: 2
variants:
  smirl: {}
  smirl_vae: {rewards: {smirl: {density: vae, image_size: [10, 13], batch_share: 0.5}}}
  icm: {rewards: {icm: {feature_size: 128, normalize: scale, detach_features: true, batch_share: 0.25}}}
  rnd: {rewards: {rnd: {batch_share: 0.25}}}
  oracle: {rewards: {task: {weight: 10}}}
  joint: {rewards: {task: {weight: 10}, smirl: *smirl}}
  random: {algorithm: {name: random}, stop: {env_steps: 8192}, evaluation: {episodes: 32}}
claims:
  - {metric: eval/damage, variant: smirl, below: random, times: 0.5}
  - {metric: eval/damage, variant: smirl, below: icm}
  - {metric: eval/damage, variant: smirl, below: rnd}
figures:
  - {curves: [episode/damage, episode/survival_time], title: Damage and survival}
profiles:
  paper:
    env: {kwargs: {size: [48, 64]}}
    algorithm: {name: dqn, lr: 3e-4, hiddens: [128, 64], train_batch_size: 256, updates_per_env_step: 1, tau: 1e-3,
      replay_capacity: 5e4, epsilon: [[0, 0.8], [1e6, 0.05]]}
    evaluation: {interval: 5e4}
    seeds: 6
    stop: {env_steps: 7e5}
