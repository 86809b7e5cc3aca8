# @package _global_
defaults:
  - override /env: pendulum
  - override /algorithm: sac
sampler:
  noise_steps: 1  # the budget is too short to spend any of it exploring further
algorithm:
  num_steps_sampled_before_learning_starts: 100
evaluation:
  every_iterations: 5
  episodes: 100
stop:
  timesteps_total: 10_000
