# PEARL on the two cheetah families (arXiv 1903.08254), with its published sizes.
# NOT RUN at this size. docs/performance.md has one seed of HalfCheetahVel with smaller networks.
base:
  algorithm: pearl
  steps: 2000000
  eval_every: 100000
  hidden: [300, 300, 300]
  encoder_hidden_sizes: [200, 200, 200]
  batch_size: 256
  discount: 0.99
  tau: 0.005
  actor_lr: 3e-4
  critic_lr: 3e-4
  value_lr: 3e-4
  context_lr: 3e-4
  reward_normalization: none
  reward_scale: 5
  reward_prediction_weight: 0
grid:
  env: [offbeat/HalfCheetahVel-v0, offbeat/HalfCheetahDir-v0]
seeds: [0, 1, 2]
