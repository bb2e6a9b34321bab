description: >-
  With no task reward, some of the cheetah's skills run forwards and some backwards, and their task returns
  spread out over training (Figure 2 of the DIAYN paper).
env: {id: HalfCheetah-v5}
algorithm:
  name: sac
  lr: 1e-3
  hiddens: [128, 128]
  train_batch_size: 128
  updates_per_env_step: 0.25
  replay_capacity: 3e5
  tau: 0.01
  initial_alpha: 0.1
  tune_alpha: false
  normalize_observations: true
rewards:
  diayn: {num_skills: 10, hiddens: [64, 64]}
resources: {num_envs_per_env_runner: 16}
evaluation: {episodes: 10, interval: 5e4}
stop: {env_steps: 3e5}
seeds: [100]
variants:
  whole_state: {}
  speed: {rewards: {diayn: {num_skills: 10, hiddens: [64, 64], features: [8]}}}
claims:
  - {metric: diayn/return_max, variant: speed, above: 500}
