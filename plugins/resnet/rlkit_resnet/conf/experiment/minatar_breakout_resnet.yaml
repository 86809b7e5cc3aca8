# @package _global_
# Needs rlkit's minatar extra.
defaults:
  - minatar_breakout
  - override /model: resnet

model:
  # The screen is 10 pixels a side: one stage is all that it has room for.
  custom_model_config:
    channels: [16]
    blocks: 1
    features: 128
sampler:
  num_envs_per_worker: 32
algorithm:
  sgd_minibatch_size: 256
  num_sgd_iter: 3
optimizer:
  lr: 1.5e-3
stop:
  timesteps_total: 250_000
