description: >-
  Each bonus with nothing but its defaults, on four sparse tasks: a point maze, the same maze with four numbers of noise
  in each observation, and the two mountain cars. A trial stops once 90% of its episodes succeed.
env: {id: rl_service/PointMaze-v0}
# What PPO has beside a bonus, so that the controls differ in nothing else.
algorithm: {name: ppo, initial_log_std: 0}
evaluation: {episodes: 50, explore: true, interval: 2.5e4, video: false}
stop: {env_steps: 3e5, metric: eval/success, above: 0.9}
seeds: 3
variants:
  maze_none: {}
  maze:
    rewards: &bonuses
      grid_search:
        - {task: {}, count: {}}
        - {task: {}, noveld: {}}
        - {task: {}, episodic_count: {}}
        - {task: {}, disagreement: {}}
        - {task: {}, re3: {}}
        - {task: {}, e3b: {}}
        - {task: {}, icm: {}}
        - {task: {}, rnd: {}}
        - {task: {}, fact_count: {}}
  noisy_maze: {env: {kwargs: {noise: 4}}, rewards: *bonuses}
  car_none: &car {env: {id: MountainCar-v0}, stop: {env_steps: 1.5e5}}
  car: {<<: *car, rewards: *bonuses}
  continuous_car_none: &continuous_car {env: {id: MountainCarContinuous-v0}, stop: {env_steps: 1.5e5}}
  continuous_car: {<<: *continuous_car, rewards: *bonuses}
claims:
  - {metric: eval/success, variant: maze_none, below: 0.1}
  - {metric: eval/success, variant: maze, where: {rewards: {task: {}, count: {}}}, above: 0.9}
  - {metric: eval/success, variant: maze, where: {rewards: {task: {}, noveld: {}}}, above: 0.9}
  - {metric: eval/success, variant: maze, where: {rewards: {task: {}, e3b: {}}}, above: 0.9}
  - {metric: eval/success, variant: maze, where: {rewards: {task: {}, icm: {}}}, above: 0.9}
  - {metric: eval/success, variant: maze, where: {rewards: {task: {}, rnd: {}}}, above: 0.9}
  - {metric: eval/success, variant: car, where: {rewards: {task: {}, count: {}}}, above: 0.9}
  - {metric: eval/success, variant: continuous_car, where: {rewards: {task: {}, count: {}}}, above: 0.9}
