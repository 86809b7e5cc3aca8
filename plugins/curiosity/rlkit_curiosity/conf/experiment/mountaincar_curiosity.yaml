# @package _global_
# Every step costs 1 until the car reaches the flag, so a return of -200 means that it never did.
# For the same run without curiosity, add callbacks=[].
auto_defaults: false  # with those, plain PPO finds the flag too
env:
  id: MountainCar-v0
callbacks: [curiosity]
algorithm:
  gae_lambda: 0.98
optimizer:
  lr: 1e-3
stop:
  timesteps_total: 60_000
