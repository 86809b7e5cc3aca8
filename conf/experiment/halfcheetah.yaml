# @package _global_
# Needs the mujoco extra.
env:
  id: HalfCheetah-v5
  normalize_obs: true
model:
  log_std_init: -1
algorithm:
  sgd_minibatch_size: 64
optimizer:
  lr: 3e-4
  schedule: linear
stop:
  timesteps_total: 1_000_000
