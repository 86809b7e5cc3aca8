# @package _global_
# Needs the mujoco extra.
env:
  id: Hopper-v5
stop:
  timesteps_total: 1_000_000
