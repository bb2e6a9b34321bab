description: >-
  METRA's skills travel, where DIAYN's mostly pose. Coverage is the number of distinct metres of track that 48 episodes
  visit. Both methods see the whole observation, with the cheetah's position, and get no task reward.
env:
  id: HalfCheetah-v5
  max_episode_steps: 200
  kwargs: {exclude_current_positions_from_observation: false}
algorithm:
  name: sac
  hiddens: [128, 128]
  lr: 1e-3
  updates_per_env_step: 0.03125
  replay_capacity: 3e5
  num_steps_sampled_before_learning_starts: 10000
  normalize_observations: true
  initial_alpha: 0.01
  target_entropy: -3
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 48, interval: 2.5e5}
stop: {env_steps: 2e6}
seeds: 3
variants:
  metra: {rewards: {metra: {hiddens: [128, 128], lr: 1e-3, position: [0], cell_size: 1}}}
  diayn:
    algorithm: {initial_alpha: 0.1, tune_alpha: false, target_entropy: null}
    rewards: {diayn: {num_skills: 48, hiddens: [128, 128], lr: 1e-3, position: [0], cell_size: 1}}
claims:
  - {metric: metra/coverage, variant: metra, above: 75}
  - {metric: diayn/coverage, variant: diayn, below: 15}
figures:
  - {arrays: skill_paths}
  - {curves: [metra/coverage, diayn/coverage]}
