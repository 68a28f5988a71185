# CQL on D4RL's nine locomotion datasets (arXiv 2006.04779), with RLlib's settings for them.
# NOT RUN at this size. Put D4RL's files in a folder d4rl. The simulators are newer than
# D4RL's, so scores will differ a little from the published ones.
base:
  algorithm: cql
  steps: 1000000
  hidden: [256, 256, 256]
  min_q_weight: 5
  bc_iters: 20000
  penalty_gradient: exact
  actor_lr: 1e-4
  critic_lr: 3e-4
  alpha_lr: 1e-4
  actor_schedule: constant
  normalize_observations: false
  reward_normalization: none
grid:
  task:
    - {data: d4rl/halfcheetah_medium-v2.hdf5, env: HalfCheetah-v5}
    - {data: d4rl/halfcheetah_medium_replay-v2.hdf5, env: HalfCheetah-v5}
    - {data: d4rl/halfcheetah_medium_expert-v2.hdf5, env: HalfCheetah-v5}
    - {data: d4rl/hopper_medium-v2.hdf5, env: Hopper-v5}
    - {data: d4rl/hopper_medium_replay-v2.hdf5, env: Hopper-v5}
    - {data: d4rl/hopper_medium_expert-v2.hdf5, env: Hopper-v5}
    - {data: d4rl/walker2d_medium-v2.hdf5, env: Walker2d-v5}
    - {data: d4rl/walker2d_medium_replay-v2.hdf5, env: Walker2d-v5}
    - {data: d4rl/walker2d_medium_expert-v2.hdf5, env: Walker2d-v5}
seeds: [0, 1, 2, 3]
