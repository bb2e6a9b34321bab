description: >-
  The humanoid on the cliff, the treadmill and the pedestal, on TRPO and 12 seeds, as in Figure 4 of the SMiRL paper.
  With no task reward, it learns not to fall off.
env: {id: rl_service/HumanoidCliff-v0}
algorithm:
  name: trpo
  max_kl: 0.2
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
evaluation: {episodes: 50, interval: 1e5}
stop: {env_steps: 2e5}
seeds: 12
variants:
  cliff: {}
  treadmill: &treadmill {env: {id: rl_service/HumanoidTreadmill-v0}}
  pedestal: &pedestal {env: {id: rl_service/HumanoidPedestal-v0}, stop: {env_steps: 5e5}}
  cliff_random: &random {algorithm: {name: random}, stop: {env_steps: 4096}, evaluation: {episodes: 100}, seeds: 5}
  treadmill_random: {<<: [*random, *treadmill]}
  pedestal_random: {<<: [*random, *pedestal]}
claims:
  - {metric: eval/fell, variant: cliff, below: 0.1}
  - {metric: eval/fell, variant: cliff, below: cliff_random, times: 0.5}
  - {metric: eval/fell, variant: treadmill, below: treadmill_random, times: 0.5}
  - {metric: eval/fell, variant: pedestal, below: pedestal_random, times: 0.5}
figures:
  - {curves: [episode/fell, eval/fell], title: Falls in training and on fresh episodes}
