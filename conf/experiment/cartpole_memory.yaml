# @package _global_
# CartPole without its velocities. Try model=attention, and model=mlp to see the need for memory.
defaults:
  - override /model: lstm

env:
  id: cartpole_no_velocity
sampler:
  num_envs_per_worker: 32
algorithm:
  sgd_minibatch_size: 320
  train_batch_size: 2560
  num_sgd_iter: 6
  gamma: 0.98
optimizer:
  lr: 2e-3
stop:
  timesteps_total: 200_000
