description: >-
  Which bonus suits your env? Name it with --set env.id=..., and a budget with --set stop.env_steps=... Every bonus runs
  with its defaults. Those that fall behind are stopped early, and the rest are ranked beside PPO with no bonus.
env: {id: rl_service/PointMaze-v0}
# What PPO has beside a bonus, so that the control differs in nothing else.
algorithm: {name: ppo, initial_log_std: 0}
evaluation: {episodes: 20, explore: true, video: false}
stop: {env_steps: 3e5}
scheduler: {metric: eval/task_return, reduction_factor: 2}
variants:
  none: {}
  bonus:
    rewards:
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
figures:
  - {curves: [eval/task_return, exploration/states]}
