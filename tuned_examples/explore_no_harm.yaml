description: >-
  What does a bonus cost where none is needed? Each one, with its defaults, is set against PPO alone on two tasks whose
  reward is dense, and in which an episode ends when the agent falls.
env: {id: CartPole-v1}
algorithm: {name: ppo}
evaluation: {episodes: 25, video: false}
stop: {env_steps: 1e5}
seeds: 3
variants:
  cartpole_none: {}
  cartpole:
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
  hopper_none: &hopper {env: {id: Hopper-v5}, stop: {env_steps: 4e5}}
  # The noise that PPO starts with beside a bonus.
  hopper_wide_noise: {<<: *hopper, algorithm: {initial_log_std: 0}}
  hopper: {<<: *hopper, rewards: *bonuses}
claims:
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, count: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, noveld: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, episodic_count: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, disagreement: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, re3: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, e3b: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, icm: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, rnd: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: cartpole, where: {rewards: {task: {}, fact_count: {}}}, above: cartpole_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, count: {}}}, above: hopper_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, noveld: {}}}, above: hopper_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, episodic_count: {}}}, above: hopper_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, disagreement: {}}}, above: hopper_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, re3: {}}}, above: hopper_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, e3b: {}}}, above: hopper_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, icm: {}}}, above: hopper_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, rnd: {}}}, above: hopper_none, times: 0.9}
  - {metric: eval/task_return, variant: hopper, where: {rewards: {task: {}, fact_count: {}}}, above: hopper_none, times: 0.9}
