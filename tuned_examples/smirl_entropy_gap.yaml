description: >-
  How far SMiRL lowers, and RND raises, the state entropy of a random policy (Table 1 of the SMiRL paper). The same
  density watches all three. Entropy is minus its log-density, so each column is a difference the other way round.
env: {id: rl_service/TakeCover-v0, kwargs: {size: [24, 32]}, frame_stack: 4}
algorithm:
  name: ppo
  lr: 1e-3
  gamma: 0.97
  hiddens: [128]
  activation: relu
  train_batch_size: 1024
  minibatch_size: 128
  num_epochs: 3
  entropy_coeff: 0.01
  normalize_values: false
rewards:
  smirl: &density {prior_variance: 0.01, min_variance: 0.002, image_size: [10, 13]}
resources: {num_envs_per_env_runner: 16}
evaluation: {episodes: 16, explore: true, interval: 1e6, video: false}
stop: {env_steps: 1e5}
seeds: 3
variants:
  take_cover_smirl: {}
  take_cover_rnd: &rnd {rewards: {rnd: {batch_share: 0.25}, smirl: {<<: *density, weight: 0, observe: false}}}
  take_cover_random: &random {algorithm: {name: random}, stop: {env_steps: 2048}}
  defend_the_line_smirl: {env: &defend_the_line {id: rl_service/DefendTheLine-v0, kwargs: {size: [24, 32]}, frame_stack: 4}}
  defend_the_line_rnd: {<<: *rnd, env: *defend_the_line}
  defend_the_line_random: {<<: *random, env: *defend_the_line}
  assault_smirl: {env: &assault {id: rl_service/Atari-v0, kwargs: {game: assault, size: [24, 32]}, frame_stack: 4}}
  assault_rnd: {<<: *rnd, env: *assault}
  assault_random: {<<: *random, env: *assault}
  space_invaders_smirl:
    env: &space_invaders {id: rl_service/Atari-v0, kwargs: {game: space_invaders, size: [24, 32]}, frame_stack: 4}
  space_invaders_rnd: {<<: *rnd, env: *space_invaders}
  space_invaders_random: {<<: *random, env: *space_invaders}
  carnival_smirl:
    env: &carnival {id: rl_service/Atari-v0, kwargs: {game: carnival, size: [24, 32]}, frame_stack: 4}
  carnival_rnd: {<<: *rnd, env: *carnival}
  carnival_random: {<<: *random, env: *carnival}
  riverraid_smirl:
    env: &riverraid {id: rl_service/Atari-v0, kwargs: {game: riverraid, size: [24, 32]}, frame_stack: 4}
  riverraid_rnd: {<<: *rnd, env: *riverraid}
  riverraid_random: {<<: *random, env: *riverraid}
  gravitar_smirl:
    env: &gravitar {id: rl_service/Atari-v0, kwargs: {game: gravitar, size: [24, 32]}, frame_stack: 4}
  gravitar_rnd: {<<: *rnd, env: *gravitar}
  gravitar_random: {<<: *random, env: *gravitar}
  berzerk_smirl:
    env: &berzerk {id: rl_service/Atari-v0, kwargs: {game: berzerk, size: [24, 32]}, frame_stack: 4}
  berzerk_rnd: {<<: *rnd, env: *berzerk}
  berzerk_random: {<<: *random, env: *berzerk}
  tetris_smirl: &tetris
    env: {id: rl_service/Tetris-v0}
    algorithm:
      {name: dqn, lr: 1e-3, gamma: 0.9, hiddens: [128, 128], train_batch_size: 128, updates_per_env_step: 0.125,
       tau: 0.02, epsilon: [[0, 1], [8e4, 0.01]]}
    rewards: {smirl: {density: bernoulli}}
    evaluation: {episodes: 100, explore: false}
    stop: {env_steps: 2e5}
  tetris_rnd:
    <<: *tetris
    rewards: {rnd: {feature_size: 32, hiddens: [64, 64]}, smirl: {density: bernoulli, weight: 0, observe: false}}
  tetris_random: {<<: [*random, *tetris]}
# The paper's signs, wherever its error bars leave out zero. A higher log-density is a lower entropy.
claims:
  - {metric: eval/reward/smirl, variant: tetris_smirl, above: tetris_random}
  - {metric: eval/reward/smirl, variant: take_cover_smirl, above: take_cover_random}
  - {metric: eval/reward/smirl, variant: defend_the_line_smirl, above: defend_the_line_random}
  - {metric: eval/reward/smirl, variant: assault_smirl, above: assault_random}
  - {metric: eval/reward/smirl, variant: space_invaders_smirl, above: space_invaders_random}
  - {metric: eval/reward/smirl, variant: carnival_smirl, above: carnival_random}
  - {metric: eval/reward/smirl, variant: gravitar_smirl, above: gravitar_random}
  - {metric: eval/reward/smirl, variant: riverraid_smirl, below: riverraid_random}
  - {metric: eval/reward/smirl, variant: take_cover_rnd, above: take_cover_random}
  - {metric: eval/reward/smirl, variant: riverraid_rnd, above: riverraid_random}
  - {metric: eval/reward/smirl, variant: assault_rnd, below: assault_random}
  - {metric: eval/reward/smirl, variant: carnival_rnd, below: carnival_random}
  - {metric: eval/reward/smirl, variant: gravitar_rnd, below: gravitar_random}
  - {metric: eval/reward/smirl, variant: berzerk_rnd, below: berzerk_random}
figures:
  - table: eval/reward/smirl
    rows: [tetris, take_cover, defend_the_line, assault, space_invaders, carnival, riverraid, gravitar, berzerk]
    columns:
      RND: {random: 1, rnd: -1}
      SMiRL: {random: 1, smirl: -1}
      Sum: {random: 2, rnd: -1, smirl: -1}
profiles:
  paper:
    env: &full_size {kwargs: {size: [48, 64]}}
    stop: {env_steps: 3e6}
    variants:
      tetris_smirl: &longer {stop: {env_steps: 3e6}}
      tetris_rnd: *longer
      defend_the_line_smirl: {env: *full_size}
      defend_the_line_rnd: {env: *full_size}
      defend_the_line_random: {env: *full_size}
      assault_smirl: {env: *full_size}
      assault_rnd: {env: *full_size}
      assault_random: {env: *full_size}
      space_invaders_smirl: {env: *full_size}
      space_invaders_rnd: {env: *full_size}
      space_invaders_random: {env: *full_size}
      carnival_smirl: {env: *full_size}
      carnival_rnd: {env: *full_size}
      carnival_random: {env: *full_size}
      riverraid_smirl: {env: *full_size}
      riverraid_rnd: {env: *full_size}
      riverraid_random: {env: *full_size}
      gravitar_smirl: {env: *full_size}
      gravitar_rnd: {env: *full_size}
      gravitar_random: {env: *full_size}
      berzerk_smirl: {env: *full_size}
      berzerk_rnd: {env: *full_size}
      berzerk_random: {env: *full_size}
