description: >-
  On Baird's counterexample, off-policy TD diverges, while fixed-horizon TD first grows with it and then
  converges (Figure 1 of the FHTD paper).
env: {id: rl_service/Baird-v0}
algorithm:
  <<: &shared
    num_runs: 1000
    lr: 0.02857142857142857  # 0.2 / 7 states
    gamma: 0.99
    behaviour_policy: [6, 1]
    target_policy: [0, 1]
    initial_weights: [1, 1, 1, 1, 1, 1, 10, 1]
  name: fhtd
  horizon: 100
stop: {env_steps: 1e4}
variants:
  fhtd: {}
  td: {algorithm: {<<: *shared, name: td}}
claims:
  # The mean is within 5e-4 of [22/13 six times, 88/13, -44/13], and no two runs are 5e-4 apart.
  - {metric: weights/w1, variant: fhtd, above: 1.69181, below: 1.69280}
  - {metric: weights/w2, variant: fhtd, above: 1.69181, below: 1.69280}
  - {metric: weights/w3, variant: fhtd, above: 1.69181, below: 1.69280}
  - {metric: weights/w4, variant: fhtd, above: 1.69181, below: 1.69280}
  - {metric: weights/w5, variant: fhtd, above: 1.69181, below: 1.69280}
  - {metric: weights/w6, variant: fhtd, above: 1.69181, below: 1.69280}
  - {metric: weights/w7, variant: fhtd, above: 6.76874, below: 6.76973}
  - {metric: weights/w8, variant: fhtd, above: -3.38511, below: -3.38412}
  - {metric: weights/range, variant: fhtd, below: 5e-4}
  - {metric: runs/largest_weight, variant: td, above: 1e20}
figures:
  - {arrays: weights, title: Weight trajectories}
  - {curves: [runs/value_error], log_y: true, title: Error in the values}
