# @package _global_
# Returns over 16 steps: each copy's share of the batch is one fragment.
defaults:
  - override /algorithm: a2c

algorithm:
  train_batch_size: 128
  normalize_advantages: false
optimizer:
  lr: 1e-3
evaluation:
  every_iterations: 500
stop:
  timesteps_total: 200_000
