description: >-
  POPGym's RepeatPrevious deals cards one at a time, and asks for the suit of the one dealt three steps before.
  The best return is 1, and guessing earns -0.5. Only a policy with memory can do better than guess.
env: {id: "popgym:popgym-RepeatPreviousEasy-v0"}
algorithm: {name: ppo, hiddens: [64], lr: 3e-3, gamma: 0.5, num_epochs: 4}
resources: {num_envs_per_env_runner: 64}
evaluation: {episodes: 100, video: false}
stop: {env_steps: 2e5}
seeds: 3
variants:
  gru: {algorithm: {recurrent: gru, recurrent_size: 64, max_seq_len: 16}}
  lstm: {algorithm: {recurrent: lstm, recurrent_size: 64, max_seq_len: 16}}
  feed_forward: {}
claims:
  - {metric: eval/task_return, variant: gru, above: 0.95, seeds: all}
  - {metric: eval/task_return, variant: lstm, above: 0.95, seeds: all}
  - {metric: eval/task_return, variant: feed_forward, below: -0.4, seeds: all}
figures:
  - {curves: [eval/task_return]}
