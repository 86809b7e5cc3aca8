# @package _global_
# For the same run without the limit, add callbacks=[].
env:
  id: rough_road
  info_keys: [cost]
callbacks: [lagrangian]
callback_config:
  lagrangian: {limit: 8}
algorithm:
  train_batch_size: 1000
  sgd_minibatch_size: 250
  num_sgd_iter: 4
  gamma: 0.9
  gae_lambda: 0.5
optimizer:
  lr: 1e-3
  schedule: linear
stop:
  timesteps_total: 100_000
