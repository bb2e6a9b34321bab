description: >-
  n-step FHTD and FHTD(lambda) predict the random policy's 32-step return in the checkered grid. The error
  is the root mean square against the true values, averaged over training.
env: {id: rl_service/CheckeredGrid-v0}
algorithm:
  name: fhtd
  horizon: 32
  lr: {grid_search: [0.03, 0.1, 0.2, 0.4, 0.7]}
stop: {env_steps: 2000}
variants:
  n_step: {algorithm: {n_step: {grid_search: [1, 2, 4, 8, 16, 32]}}}
  lambda: {algorithm: {lambda_: {grid_search: [0.25, 0.5, 0.75, 0.9, 1]}}}
claims:
  # At their best step sizes, n = 1 and n = 32 both have about 2.6.
  - {metric: runs/mean_value_error, variant: n_step, where: {algorithm.n_step: 8, algorithm.lr: 0.2}, below: 2.3}
figures:
  - {sweep: algorithm.lr, metric: runs/mean_value_error, variants: [n_step], title: n-step FHTD}
  - {sweep: algorithm.lr, metric: runs/mean_value_error, variants: [lambda], title: FHTD(lambda), log_y: true}
