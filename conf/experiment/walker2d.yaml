# @package _global_
# Needs the mujoco extra.
defaults:
  - halfcheetah

env:
  id: Walker2d-v5
sampler:
  num_envs_per_worker: 4
model:
  log_std_init: -0.5  # with less noise, some seeds settle for lunging forward and falling
