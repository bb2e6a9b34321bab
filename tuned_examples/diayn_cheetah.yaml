description: >-
  With no task reward, some of the cheetah's skills run forwards and some backwards, and their task returns
  spread out over training (Figure 2 of the DIAYN paper). The discriminator sees only the cheetah's speed.
env: {id: HalfCheetah-v5, max_episode_steps: 200}
algorithm:
  name: ppo
  lr: 1e-3
  gamma: 0.97
  lambda: 0.9
  train_batch_size: 4096
  minibatch_size: 512
  num_epochs: 8
  initial_log_std: -0.5
  normalize_values: false
rewards:
  diayn: {num_skills: 10, hiddens: [32, 32], lr: 2e-3, features: [8]}
# With few episodes in a batch, the discriminator learns their accidents, and the skills may never part.
resources: {num_envs_per_env_runner: 256}
evaluation: {episodes: 20, interval: 1e5}
stop: {env_steps: 1e6}
seeds: 5
variants:
  cheetah: {}
claims:
  # Over 200 steps, 1 m/s earns 200, less the cost of the torques.
  - {metric: diayn/return_max, variant: cheetah, above: 100, seeds: all}
  - {metric: diayn/return_min, variant: cheetah, below: -300, seeds: all}
  - {metric: diayn/return_spread, variant: cheetah, below: 50, by_env_steps: 1e5}
  - {metric: diayn/return_spread, variant: cheetah, above: 200}
figures:
  - {arrays: skill_returns, title: Task return of each skill}
  - {curves: [diayn/return_spread, diayn/accuracy]}
profiles:
  paper:
    env: {max_episode_steps: null}
    algorithm:
      {name: sac, hiddens: [300, 300], train_batch_size: 128, updates_per_env_step: 1, replay_capacity: 1e6, tau: 0.01,
       initial_alpha: 0.1, tune_alpha: false}
    rewards:
      diayn: {num_skills: 50, hiddens: [300, 300], lr: 3e-4, features: null}
    resources: {num_envs_per_env_runner: 4}
    evaluation: {episodes: 50}
    seeds: 5
    variants:
      hopper: {env: {id: Hopper-v5}}
      ant: {env: {id: Ant-v5}}
      inverted_pendulum: {env: {id: InvertedPendulum-v5}}
      mountain_car:
        env: {id: MountainCarContinuous-v0}
        rewards: {diayn: {num_skills: 50, hiddens: [300, 300], subtract_prior: false}}
    claims: []
