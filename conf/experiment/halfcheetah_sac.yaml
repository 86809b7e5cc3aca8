# @package _global_
# Needs the mujoco extra.
defaults:
  - override /algorithm: sac

auto_defaults: false
env:
  id: HalfCheetah-v5
  normalize_reward: false
sampler:
  num_envs_per_worker: 1
model:
  fcnet_hiddens: [256, 256]
  fcnet_activation: relu
algorithm:
  train_batch_size: 128
  replay_ratio: 128
  gamma: 0.98
optimizer:
  lr: 1e-3
  grad_clip: null
evaluation:
  every_iterations: 25
stop:
  timesteps_total: 100_000
