description: >-
  METRA's skills carry the ant away, where DIAYN's pose on the spot. Coverage is the number of distinct
  square metres that 48 episodes visit. Both methods see the whole observation, with the ant's position, and get no task reward.
env:
  id: Ant-v5
  max_episode_steps: 200
  kwargs:
    exclude_current_positions_from_observation: false
    terminate_when_unhealthy: false
    include_cfrc_ext_in_observation: false
algorithm:
  name: ppo
  hiddens: [128, 128]
  lr: 5e-4
  gamma: 0.98
  lambda: 0.9
  train_batch_size: 4096
  minibatch_size: 256
  num_epochs: 6
  initial_log_std: -0.9
resources: {num_envs_per_env_runner: 128}
evaluation: {episodes: 48, interval: 1.25e5}
stop: {env_steps: 5e5}
seeds: 5
variants:
  metra: {rewards: {metra: {num_skills: 48, hiddens: [64, 64], lr: 1e-3, position: [0, 1], cell_size: 1}}}
  diayn:
    algorithm: {initial_log_std: 0, entropy_coeff: 0.01}
    rewards: {diayn: {num_skills: 48, hiddens: [64, 64], lr: 1e-4, position: [0, 1], cell_size: 1}}
claims:
  - {metric: metra/coverage, variant: metra, above: diayn, other_metric: diayn/coverage, times: 5, seeds: all}
figures:
  - {arrays: skill_paths}
  - {curves: [metra/coverage, diayn/coverage]}
