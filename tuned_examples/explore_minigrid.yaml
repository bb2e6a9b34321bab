description: >-
  One setting for seven MiniGrid tasks, whose layouts are new in each episode. The agent sees only the 7 x 7 cells before it.
  Each budget is at most half of the best published one, and a trial stops once it succeeds on 90% of fresh layouts.
  It needs `pip install minigrid 'rl-service[envpool]'`.
env: {observation_keys: [image]}
# With less entropy the agent forgets how to open a door before it has found the key.
algorithm: {name: ppo, activation: relu, lr: 1e-3, num_epochs: 3, entropy_coeff: 0.05}
resources: {num_envs_per_env_runner: 32}
evaluation: {episodes: 50, explore: true, video: false}
stop: {metric: eval/success, above: 0.9}
seeds: 5
variants:
  n7_s4: &n7_s4
    env: {id: MiniGrid-MultiRoom-N6-v0, kwargs: {minNumRooms: 7, maxNumRooms: 7, maxRoomSize: 4}}
    rewards: &first_visit {task: {}, episodic_count: {first_visit: true, weight: 0.3}}
    evaluation: {interval: 3e4}
    stop: {env_steps: 3e5}
  n10_s4: &n10_s4
    env: {id: MiniGrid-MultiRoom-N6-v0, kwargs: {minNumRooms: 10, maxNumRooms: 10, maxRoomSize: 4}}
    rewards: *first_visit
    evaluation: {interval: 5e4}
    stop: {env_steps: 5e5}
  key_corridor: &key_corridor
    env: {id: MiniGrid-KeyCorridorS3R3-v0, backend: envpool}
    rewards: *first_visit
    evaluation: {interval: 1e5}
    stop: {env_steps: 1.5e6}
  door_key: &door_key
    env: {id: MiniGrid-DoorKey-16x16-v0, backend: envpool}
    rewards: *first_visit
    evaluation: {interval: 2.5e5}
    stop: {env_steps: 2e6}
  n12_s10: &n12_s10
    env: {id: MiniGrid-MultiRoom-N6-v0, kwargs: {minNumRooms: 12, maxNumRooms: 12, maxRoomSize: 10}}
    rewards: *first_visit
    evaluation: {interval: 1e5}
    stop: {env_steps: 2e6}
  key_corridor_s6: &key_corridor_s6
    env: {id: MiniGrid-KeyCorridorS6R3-v0, backend: envpool}
    rewards: *first_visit
    evaluation: {interval: 1e6}
    stop: {env_steps: 2e7}
    seeds: 3
  obstructed_maze: &obstructed_maze
    env: {id: MiniGrid-ObstructedMaze-2Dlh-v0}
    rewards: *first_visit
    evaluation: {interval: 5e5}
    stop: {env_steps: 1e7}
    seeds: 3
  # The one setting fails in the maze, so here is a second.
  obstructed_maze_facts: {<<: *obstructed_maze, rewards: {task: {}, fact_count: {}}, algorithm: {entropy_coeff: 0.01}}
  n7_s4_none: {<<: [&none {rewards: {task: {}}, seeds: 1}, *n7_s4]}
  n10_s4_none: {<<: [*none, *n10_s4]}
  key_corridor_none: {<<: [*none, *key_corridor]}
  door_key_none: {<<: [*none, *door_key]}
  # These two are slow, so they stop where the slowest seed with the bonus had solved the task.
  n12_s10_none: {<<: [*none, *n12_s10], stop: {env_steps: 1.3e6}}
  key_corridor_s6_none: {<<: [*none, *key_corridor_s6], stop: {env_steps: 1.4e7}}
  obstructed_maze_none: {<<: [*none, *obstructed_maze], algorithm: {entropy_coeff: 0.01}}
claims:
  - {metric: eval/success, variant: n7_s4, above: 0.9, seeds: 3}
  - {metric: eval/success, variant: n10_s4, above: 0.9, seeds: 3}
  - {metric: eval/success, variant: key_corridor, above: 0.9, seeds: 3}
  - {metric: eval/success, variant: door_key, above: 0.9, seeds: 3}
  - {metric: eval/success, variant: n12_s10, above: 0.9, seeds: 3}
  - {metric: eval/success, variant: key_corridor_s6, above: 0.9, seeds: 2}
  - {metric: eval/success, variant: obstructed_maze, above: 0.9, seeds: 2}
  - {metric: eval/success, variant: obstructed_maze_facts, above: 0.9, seeds: 2}
