# @package _global_
defaults:
  - override /env: pendulum
  - override /algorithm: td3

env:
  normalize_reward: false
sampler:
  num_envs_per_worker: 1
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
algorithm:
  train_batch_size: 128
  replay_ratio: 128
  gamma: 0.98
  action_noise: [[1000, 1.0], [3000, 0.1]]
optimizer:
  lr: 1e-3
  grad_clip: null
evaluation:
  every_iterations: 5
  episodes: 100
stop:
  timesteps_total: 20_000
