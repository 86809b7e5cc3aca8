# @package _global_
env:
  id: job_shop
  kwargs:
    jobs: [8, 10]
    machines: [8, 10]
  info_keys: [makespan]
sampler:
  num_envs_per_worker: 32
model:
  points_at: shop
  item_width: 32
  vf_share_layers: true
algorithm:
  gamma: 1.0
  train_batch_size: 4096
  sgd_minibatch_size: 256
  num_sgd_iter: 3
optimizer:
  lr: 1e-3
stop:
  timesteps_total: 400_000
