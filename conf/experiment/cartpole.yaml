# @package _global_
defaults:
  - override /env: cartpole

env:
  normalize_obs: false
sampler:
  noise_steps: 1
algorithm:
  train_batch_size: 1024
  sgd_minibatch_size: 128
  gamma: 0.98
  gae_lambda: 0.9
optimizer:
  lr: 1e-3
  schedule: linear
stop:
  episode_return_mean: 475
  timesteps_total: 200_000
