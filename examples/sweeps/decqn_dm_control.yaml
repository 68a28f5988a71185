# DecQN against REValueD on the DeepMind Control Suite, with the REValueD code's batch size.
# NOT RUN at this size. It needs the dm-control extra. docs/performance.md has one seed of
# walker-walk with smaller networks.
base:
  steps: 2000000
  eval_every: 25000
  bins: 3
  n_step: 3
  updates_per_step: 0.2
  hidden: [512, 512]
  batch_size: 512
  regularizer: 0.5
grid:
  algorithm: [decqn, revalued]
  env:
    - dm_control/finger-spin-v0
    - dm_control/walker-run-v0
    - dm_control/cheetah-run-v0
    - dm_control/quadruped-run-v0
    - dm_control/humanoid-stand-v0
    - dm_control/dog-walk-v0
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
