# SAC against DecQN, small enough for a laptop. RUN as it stands: docs/sweeps.md shows its table.
base:
  env: Pendulum-v1
  steps: 15000
  bins: 3
grid:
  algorithm: [sac, decqn]
seeds: [0, 1, 2, 3, 4]
