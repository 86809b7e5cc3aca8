# @package _global_
defaults:
  - override /env: lunar_lander
stop:
  timesteps_total: 1_000_000
