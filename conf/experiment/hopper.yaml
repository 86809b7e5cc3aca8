# @package _global_
# Needs the mujoco extra.
defaults:
  - halfcheetah

env:
  id: Hopper-v5
sampler:
  num_envs_per_worker: 4
model:
  log_std_init: -0.5
algorithm:
  gamma: 0.995
