# ReBRAC on D4RL's nine locomotion datasets (arXiv 2305.09836). Each dataset's two penalties are
# those of public reproductions, mainly d3rlpy's.
# NOT RUN at this size. Put D4RL's files in a folder d4rl. The simulators are newer than
# D4RL's, so scores will differ a little from the published ones.
base:
  algorithm: rebrac
  steps: 1000000
  hidden: [256, 256, 256]
  batch_size: 1024
  tau: 0.005
  actor_schedule: constant
  normalize_observations: false
  reward_normalization: none
grid:
  task:
    - {data: d4rl/halfcheetah_medium-v2.hdf5, env: HalfCheetah-v5, actor_beta: 0.001, critic_beta: 0.01}
    - {data: d4rl/halfcheetah_medium_replay-v2.hdf5, env: HalfCheetah-v5, actor_beta: 0.01, critic_beta: 0.001}
    - {data: d4rl/halfcheetah_medium_expert-v2.hdf5, env: HalfCheetah-v5, actor_beta: 0.01, critic_beta: 0.1}
    - {data: d4rl/hopper_medium-v2.hdf5, env: Hopper-v5, actor_beta: 0.01, critic_beta: 0.001}
    - {data: d4rl/hopper_medium_replay-v2.hdf5, env: Hopper-v5, actor_beta: 0.05, critic_beta: 0.5}
    - {data: d4rl/hopper_medium_expert-v2.hdf5, env: Hopper-v5, actor_beta: 0.1, critic_beta: 0.01}
    - {data: d4rl/walker2d_medium-v2.hdf5, env: Walker2d-v5, actor_beta: 0.05, critic_beta: 0.1}
    - {data: d4rl/walker2d_medium_replay-v2.hdf5, env: Walker2d-v5, actor_beta: 0.05, critic_beta: 0.01}
    - {data: d4rl/walker2d_medium_expert-v2.hdf5, env: Walker2d-v5, actor_beta: 0.01, critic_beta: 0.01}
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
