# @package _global_
defaults:
  - override /env: pendulum

algorithm:
  train_batch_size: 1024
  sgd_minibatch_size: 64
  gamma: 0.9
optimizer:
  lr: 1e-3
  schedule: linear
stop:
  timesteps_total: 200_000
