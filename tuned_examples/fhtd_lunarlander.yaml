description: >-
  Deep FHQ-learning against DQN, both without target networks, at two discounts, with ordinary DQN as a
  third arm (Figure 3 of the FHTD paper).
env: {id: LunarLander-v3}
algorithm: &shared
  name: dqn
  lr: [[0, 1e-3], [1.5e5, 6e-4], [3e5, 2e-5]]
  hiddens: [128, 128]
  dueling: true
  normalize_observations: true
  epsilon: [[0, 1], [3e4, 0.1], [2.5e5, 0.02]]
resources: {num_envs_per_env_runner: 16}
evaluation: {episodes: 32, interval: 5e4, video: false}
stop: {env_steps: 3e5}
seeds: 10
variants:
  fhq: {algorithm: {<<: *shared, name: fhq, horizon: 64, gamma: &discounts {grid_search: [0.99, 1]}}}
  # Under the Huber loss, this arm diverged at each step size tried.
  dqn_no_target: {algorithm: {target_network: false, double_q: false, td_error_loss_fn: mse, gamma: *discounts}}
  dqn: {algorithm: {tau: 0.01, gamma: 0.99}, seeds: 5}
claims:
  - {metric: eval/task_return, variant: fhq, where: {algorithm.gamma: 0.99}, above: dqn_no_target}
  - {metric: eval/task_return, variant: fhq, where: {algorithm.gamma: 1}, above: dqn_no_target}
figures:
  - {curves: [episode/task_return, eval/task_return], title: Lunar Lander}
profiles:
  paper: {seeds: 30}
