description: >-
  A humanoid learns to walk on the task's reward alone, with SMiRL added, and with SMiRL's density fixed on
  recorded walking (Figure 7 of the SMiRL paper).
env: {id: rl_service/HumanoidWalk-v0, kwargs: {planar: true}}
algorithm:
  name: ppo
  lr: 5e-4
  gamma: 0.98
  hiddens: [128, 128]
  train_batch_size: 2048
  minibatch_size: 256
  num_epochs: 6
  initial_log_std: -0.7
resources: {num_envs_per_env_runner: 64}
evaluation: {episodes: 32, interval: 1e5}
stop: {env_steps: 5e5}
seeds: 5
variants:
  task: {}
  smirl: {rewards: {task: {}, smirl: {weight: 0.03, observe: false}}}
  # The file is `evaluate --episodes 8 --save-states` of the variant `task` with seed 100, after 1M steps.
  smirl_prior:
    rewards:
      task: {}
      # A weight that stayed high would keep it standing still.
      smirl: {weight: [[0, 0.2], [2e5, 0.03]], prior: data/walking.npy, frozen: true, observe: false}
  random: {algorithm: {name: random}, stop: {env_steps: 8192}}
claims:
  - {metric: eval/fell, variant: smirl, below: task}
  - {metric: eval/fell, variant: smirl_prior, below: task}
  - {metric: eval/fell, variant: smirl, below: task, by_env_steps: 2.1e5, beyond_noise: true}
  - {metric: eval/fell, variant: smirl_prior, below: task, by_env_steps: 2.1e5, beyond_noise: true}
  - {metric: eval/task_return, variant: smirl, above: task, beyond_noise: true}
  - {metric: eval/task_return, variant: smirl_prior, above: task, beyond_noise: true}
figures:
  - {curves: [eval/task_return, eval/fell], title: Return and falls}
profiles:
  paper:
    algorithm: {name: trpo, gamma: 0.95, hiddens: [256, 128], train_batch_size: 4096, max_kl: 0.2, initial_log_std: -0.5}
    seeds: 12
    stop: {env_steps: 2e6}
    variants:
      icm: {rewards: {task: {}, icm: {weight: 0.1, feature_size: 32, hiddens: [64], normalize: scale}}}
      rnd: {rewards: {task: {}, rnd: {weight: 0.1, normalize: scale}}}
