# @package _global_
defaults:
  - override /algorithm: pqn

sampler:
  num_envs_per_worker: 32
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
  layer_norm: true
algorithm:
  train_batch_size: 2048
  gae_lambda: 0.95
  epsilon: [[0, 1.0], [100_000, 0.1]]
optimizer:
  grad_clip: 10
evaluation:
  every_iterations: 50
stop:
  timesteps_total: 500_000
