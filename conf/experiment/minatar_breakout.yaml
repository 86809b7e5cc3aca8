# @package _global_
# Needs the minatar extra.
defaults:
  - override /model: cnn

env:
  id: minatar.gym:BaseEnv
  kwargs:
    game: breakout
    use_minimal_action_set: true
sampler:
  num_envs_per_worker: 32
algorithm:
  sgd_minibatch_size: 256
  num_sgd_iter: 3
  entropy_coeff: 0.01
optimizer:
  lr: 1.5e-3
  schedule: linear
stop:
  timesteps_total: 250_000
