# @package _global_
# Behaviour cloning. Name the dataset with env.kwargs.dataset=ID.
env:
  id: minari
  info_keys: [row]
sampler:
  num_envs_per_worker: 64
algorithm:
  name: bc
  num_sgd_iter: 4
optimizer:
  lr: 3e-3
  schedule: linear
evaluation:
  every_iterations: 10
  env:
    kwargs:
      live: true
objective: evaluation/return_mean
checkpoints:
  best_by: evaluation/return_mean
stop:
  timesteps_total: 100_000
