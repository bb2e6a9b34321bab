description: >-
  The cheetah learns to run from its best DIAYN skill, against the same network from random weights (Figure 5 of
  the DIAYN paper). The second figure counts the steps of pre-training too.
env: {id: HalfCheetah-v5, max_episode_steps: 200}
algorithm:
  name: ppo
  lr: 1e-3
  gamma: 0.97
  lambda: 0.9
  train_batch_size: 4096
  minibatch_size: 512
  num_epochs: 8
  # The skills end with little noise, so this gives it back.
  initial_log_std: -0.7
rewards:
  task: {}
  diayn: {num_skills: 10, hiddens: [32, 32], features: [8], weight: 0, skill: best}
resources: {num_envs_per_env_runner: 64}
evaluation: {episodes: 10, interval: 5e4, video: false}
stop: {env_steps: 4e5}
seeds: 5
variants:
  cheetah_skills:
    # Wide noise tends to give a skill a slow gait, which fine-tuning then keeps.
    algorithm: {initial_log_std: -1.2}
    rewards: {diayn: {num_skills: 10, hiddens: [32, 32], lr: 2e-3, features: [8]}}
    resources: {num_envs_per_env_runner: 256}
    evaluation: {episodes: 20, interval: 5e5}
    stop: {env_steps: 1e6}
  cheetah_pretrained: {start_from: {spec: diayn_finetune, variant: cheetah_skills, critics: false}}
  cheetah_scratch: {}
claims:
  - {metric: eval/task_return, variant: cheetah_pretrained, above: cheetah_scratch, by_env_steps: 1.1e5}
  - {metric: eval/task_return, variant: cheetah_pretrained, above: cheetah_scratch, by_env_steps: 2.1e5}
  - {metric: eval/task_return, variant: cheetah_pretrained, above: cheetah_scratch}
figures:
  - {curves: [eval/task_return], title: Pre-training not counted, variants: [cheetah_pretrained, cheetah_scratch]}
  - {curves: [eval/task_return], title: Pre-training counted, shift: {cheetah_pretrained: 1e6}}
profiles:
  paper:
    env: {max_episode_steps: null}
    algorithm:
      {name: sac, hiddens: [300, 300], train_batch_size: 128, updates_per_env_step: 1, replay_capacity: 1e6, tau: 0.01}
    rewards:
      diayn: {num_skills: 50, hiddens: [300, 300], features: null}
    resources: {num_envs_per_env_runner: 4}
    stop: {env_steps: 1e6}
    seeds: 5
    variants:
      cheetah_skills: null
      cheetah_pretrained: {start_from: {spec: diayn_cheetah, variant: cheetah, critics: true}}
      hopper_pretrained: {env: {id: Hopper-v5}, start_from: {spec: diayn_cheetah, variant: hopper}}
      hopper_scratch: {env: {id: Hopper-v5}}
      ant_pretrained: {env: {id: Ant-v5}, start_from: {spec: diayn_cheetah, variant: ant}}
      ant_scratch: {env: {id: Ant-v5}}
    figures:
      - {curves: [eval/task_return], title: Pre-training not counted}
      - curves: [eval/task_return]
        title: Pre-training counted
        shift: {cheetah_pretrained: 1e6, hopper_pretrained: 1e6, ant_pretrained: 1e6}
