# @package _global_
# Needs the popgym extra. Try model=attention and model=mlp too.
defaults:
  - override /model: lstm

env:
  id: popgym:popgym-RepeatPreviousEasy-v0
model:
  fcnet_hiddens: [64]
  vf_share_layers: true
sampler:
  num_envs_per_worker: 32
algorithm:
  sgd_minibatch_size: 320
  train_batch_size: 2560
  num_sgd_iter: 6
  gamma: 0.8
  gae_lambda: 0.5
optimizer:
  lr: 2e-3
  schedule: linear
stop:
  timesteps_total: 150_000
