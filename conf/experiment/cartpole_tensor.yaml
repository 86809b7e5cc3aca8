# @package _global_
# CartPole in torch, for a GPU: nothing but statistics leaves the device.
env:
  id: tensor_cartpole
  vectorize: tensor
sampler:
  num_envs_per_worker: 1024
algorithm:
  train_batch_size: 32_768
  sgd_minibatch_size: 4096
  num_sgd_iter: 4
optimizer:
  lr: 3e-3
stop:
  episode_return_mean: 475
  timesteps_total: 5_000_000
