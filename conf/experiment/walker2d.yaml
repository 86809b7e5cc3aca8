# @package _global_
# Needs the mujoco extra.
env:
  id: Walker2d-v5
stop:
  timesteps_total: 1_000_000
