# @package _global_
defaults:
  - override /algorithm: dqn

env:
  normalize_reward: false
sampler:
  rollout_fragment_length: 4
model:
  fcnet_hiddens: [64, 64]
  fcnet_activation: relu
algorithm:
  train_batch_size: 128
  replay_ratio: 32
  n_step: 3
  prioritized_replay: true
  epsilon: [[0, 1], [10_000, 0.04]]
optimizer:
  lr: 1e-3
  schedule: linear
  grad_clip: 10
evaluation:
  every_iterations: 10
stop:
  timesteps_total: 100_000
