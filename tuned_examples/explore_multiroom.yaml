description: >-
  Six rooms in a row, laid out anew for each episode, with a reward only at the far end. The agent sees the 7 x 7 cells
  before it. PPO alone never finds the goal. Paid for each view that is new in its episode, it learns to open door after door.
env: {id: MiniGrid-MultiRoom-N6-v0, observation_keys: [image]}
algorithm: {name: ppo, activation: relu, lr: 1e-3, num_epochs: 3, entropy_coeff: 0.01, normalize_values: false}
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 100, explore: true, interval: 1e5}
stop: {env_steps: 8e5, metric: eval/success, above: 0.95}
seeds: 3
variants:
  first_visit: {rewards: {task: {}, episodic_count: {first_visit: true}}}
  none: {seeds: 2}
claims:
  - {metric: eval/success, variant: first_visit, above: 0.9}
  - {metric: eval/success, variant: none, below: 0.1}
figures:
  - {curves: [episode/success, exploration/episode_states]}
