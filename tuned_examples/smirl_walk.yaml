description: >-
  A humanoid tries to walk on the task's reward alone, and with SMiRL added (Figure 7 of the SMiRL paper).
env: {id: rl_service/HumanoidWalk-v0}
algorithm:
  name: ppo
  lr: 5e-4
  gamma: 0.98
  hiddens: [128, 128]
  train_batch_size: 4096
  minibatch_size: 512
  num_epochs: 4
  initial_log_std: -0.5
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 50, interval: 1e5}
stop: {env_steps: 6e5}
seeds: 3
variants:
  task: {}
  smirl: {rewards: {task: {}, smirl: {weight: 0.1}}}
  random: {algorithm: {name: random}, stop: {env_steps: 8192}}
figures:
  - {curves: [eval/task_return, eval/fell], title: Return and falls}
profiles:
  paper:
    algorithm: {name: trpo, gamma: 0.95, hiddens: [256, 128], train_batch_size: 4096, max_kl: 0.2, initial_log_std: -0.5}
    seeds: 12
    stop: {env_steps: 2e6}
    variants:
      icm: {rewards: {task: {}, icm: {weight: 0.1, feature_size: 32, hiddens: [64], normalize: scale}}}
      rnd: {rewards: {task: {}, rnd: {weight: 0.1}}}
