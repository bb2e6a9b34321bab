description: >-
  A belt carries a humanoid towards its end. With no task reward, SMiRL learns to stay on it
  (Figure 4 of the SMiRL paper).
env: {id: rl_service/HumanoidTreadmill-v0}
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
evaluation: {episodes: 50, interval: 5e4}
stop: {env_steps: 2e5}
seeds: 3
variants:
  smirl: {}
  smirl_vae: {rewards: {smirl: {density: vae, latent_size: 32, kl_weight: 1}}}
  icm: {rewards: {icm: {feature_size: 32, hiddens: [64], normalize: scale}}}
  random: {algorithm: {name: random}, stop: {env_steps: 8192}, evaluation: {episodes: 200}}
claims:
  - {metric: eval/fell, variant: smirl, below: random, times: 0.5}
figures:
  - {curves: [eval/fell, eval/touched_ground], title: Falls}
profiles:
  paper:
    algorithm: {name: trpo, gamma: 0.95, hiddens: [256, 128], train_batch_size: 4096, max_kl: 0.2, initial_log_std: -0.5}
    seeds: 12
    stop: {env_steps: 4e6}
    variants:
      smirl_icm: {rewards: {smirl: {}, icm: {feature_size: 32, hiddens: [64], normalize: scale}}}
      rnd: {rewards: {rnd: {}}}
      oracle: {rewards: {task: {}}}
