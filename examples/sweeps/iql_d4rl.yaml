# IQL on D4RL's nine locomotion datasets (arXiv 2110.06169), with CORL's default settings.
# NOT RUN at this size. Put D4RL's files in a folder d4rl. The simulators are newer than
# D4RL's, so scores will differ a little from the published ones.
base:
  algorithm: iql
  steps: 1000000
  hidden: [256, 256]
  deterministic: false
  actor_lr: 3e-4
  critic_lr: 3e-4
  value_lr: 3e-4
  observation_epsilon: 1e-3
  reward_normalization: return-range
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
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
