# @package _global_
# Returns over 16 steps: each copy's share of the batch is one fragment.
defaults:
  - override /algorithm: a2c

algorithm:
  train_batch_size: 128
  gamma: 0.98
optimizer:
  lr: 2e-3
  schedule: linear
evaluation:
  every_iterations: 500
stop:
  timesteps_total: 200_000
