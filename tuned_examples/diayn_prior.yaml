description: >-
  A fixed prior keeps all 50 skills in use. A learned one draws the skills that are already easy to tell ever
  more often, until few are left (Figure 4 of the DIAYN paper).
env: {id: InvertedPendulum-v5}
algorithm:
  name: sac
  lr: 1e-3
  hiddens: [64, 64]
  train_batch_size: 128
  updates_per_env_step: 0.125
  tau: 0.01
  initial_alpha: 0.1
  tune_alpha: false
  normalize_observations: true
rewards:
  diayn: {num_skills: 50, hiddens: [64, 64], lr: 1e-3}
evaluation: {episodes: 50, explore: true, interval: 3e4, video: false}
stop: {env_steps: 1.5e5}
seeds: 1
variants:
  fixed: {}
  learned: {rewards: {diayn: {num_skills: 50, hiddens: [64, 64], lr: 1e-3, prior: learned}}}
claims:
  - {metric: diayn/effective_skills, variant: fixed, above: 49.99, seeds: all}
  - {metric: diayn/effective_skills, variant: learned, below: fixed, times: 0.25}
figures:
  - {curves: [diayn/effective_skills, diayn/accuracy]}
