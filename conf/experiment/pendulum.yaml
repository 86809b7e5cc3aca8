# @package _global_
defaults:
  - override /env: pendulum
stop:
  timesteps_total: 200_000
