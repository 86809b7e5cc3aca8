# @package _global_
defaults:
  - override /env: lunar_lander

# The bonus for coming to rest is hundreds of steps away, which the default gamma hardly sees.
algorithm:
  gamma: 0.999
  gae_lambda: 0.98
  entropy_coeff: 0.01
optimizer:
  lr: 1e-3
  schedule: linear
stop:
  timesteps_total: 1_000_000
