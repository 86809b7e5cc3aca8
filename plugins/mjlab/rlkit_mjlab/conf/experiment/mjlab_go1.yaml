# @package _global_
# The usual recipe for legged robots: 4,096 copies x 24 steps. It needs a GPU.
auto_defaults: false
env:
  id: mjlab
  vectorize: tensor
  kwargs:
    task: Mjlab-Velocity-Flat-Unitree-Go1
  normalize_obs: true
  normalize_reward: false
sampler:
  num_envs_per_worker: 4096
model:
  fcnet_hiddens: [512, 256, 128]
  fcnet_activation: elu
  policy_inputs: [actor]
  value_inputs: [critic]
algorithm:
  train_batch_size: 98_304
  sgd_minibatch_size: 24_576
  num_sgd_iter: 5
  vf_loss_coeff: 1.0
  vf_clip_range: 0.2
  entropy_coeff: 0.01
optimizer:
  lr: 1e-3
  schedule: adaptive_kl
  grad_clip: 1.0
  eps: 1e-8
stop:
  iterations: 10_000
