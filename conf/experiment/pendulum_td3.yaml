# @package _global_
defaults:
  - override /env: pendulum
  - override /algorithm: td3
evaluation:
  every_iterations: 5
  episodes: 100
stop:
  timesteps_total: 20_000
