description: >-
  With no task reward, six DIAYN skills fan out over a square, and share a hallway before parting in the
  room beyond it (Figure 2 of the DIAYN paper).
env: {id: rl_service/Navigation-v0}
algorithm:
  name: sac
  lr: 1e-3
  hiddens: [32, 32]
  train_batch_size: 128
  updates_per_env_step: 0.25
  tau: 0.01
  initial_alpha: 0.1
  tune_alpha: false
  normalize_observations: true
rewards:
  diayn: {num_skills: 6, hiddens: [32, 32], lr: 1e-3}
evaluation: {episodes: 24, explore: true}
stop: {env_steps: 5e4}
seeds: 3
variants:
  diayn: {}
  hallway: {env: {id: rl_service/Hallway-v0}}
claims:
  - {metric: diayn/accuracy, variant: diayn, above: 0.9, seeds: all}
  - {metric: diayn/accuracy, variant: hallway, above: 0.9, seeds: all}
figures:
  - {arrays: skill_paths, title: Paths of the skills}
  - {curves: [diayn/accuracy, diayn/coverage]}
