description: >-
  A fixed prior keeps all 50 skills in use. A learned one draws the skills that are already easy to tell ever
  more often, until few are left (Figure 4 of the DIAYN paper).
env: {id: InvertedPendulum-v5}
algorithm:
  name: ppo
  lr: 1e-3
  gamma: 0.97
  train_batch_size: 4096
  minibatch_size: 512
  num_epochs: 6
  entropy_coeff: 0.01
  normalize_values: false
rewards:
  diayn: {num_skills: 50, hiddens: [64, 64], lr: 1e-3}
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 50, explore: true, interval: 1e5, video: false}
stop: {env_steps: 8e5}
seeds: 3
variants:
  fixed: {}
  learned: {rewards: {diayn: {num_skills: 50, hiddens: [64, 64], lr: 1e-3, prior: learned}}}
claims:
  - {metric: diayn/effective_skills, variant: fixed, above: 49.99, seeds: all}
  - {metric: diayn/effective_skills, variant: learned, below: fixed, times: 0.25}
figures:
  - {curves: [diayn/effective_skills, diayn/accuracy]}
