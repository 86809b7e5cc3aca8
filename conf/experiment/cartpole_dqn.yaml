# @package _global_
defaults:
  - override /algorithm: dqn
evaluation:
  every_iterations: 10
stop:
  timesteps_total: 100_000
