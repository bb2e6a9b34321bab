description: >-
  Tabular FHQ-learning against Q-learning with the matching discount, 1 - 1/H, in a slippery maze (Figure 2
  of the FHTD paper). The maze's walls are a stand-in for the paper's.
env: {id: rl_service/SlipperyMaze-v0}
algorithm: {name: tabular_fhq}
stop: {episodes: 100}
variants:
  fhq:
    algorithm:
      horizon: {grid_search: [8, 16, 32, 48]}
      lr: &step_sizes {grid_search: [0.1, 0.3, 0.5, 0.7, 0.9]}
  q_learning:
    algorithm:
      name: q_learning
      gamma: {grid_search: [0.875, 0.938, 0.969, 0.979]}
      lr: *step_sizes
claims:
  # The best of Q-learning's grid is about 285.
  - {metric: episode/length, variant: fhq, where: {algorithm.horizon: 16, algorithm.lr: 0.5}, below: 280}
figures:
  - {sweep: algorithm.lr, metric: episode/length, title: Mean episode length over 100 episodes}
