# @package _global_
# Needs the mujoco extra.
defaults:
  - override /algorithm: sac
env:
  id: HalfCheetah-v5
evaluation:
  every_iterations: 25
stop:
  timesteps_total: 100_000
