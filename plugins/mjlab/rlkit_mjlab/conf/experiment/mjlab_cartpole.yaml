# @package _global_
# mjlab's settings for this task, with few enough copies for a CPU.
auto_defaults: false
env:
  id: mjlab
  vectorize: tensor
  kwargs:
    task: Mjlab-Cartpole-Balance
  normalize_obs: false
  normalize_reward: false
sampler:
  num_envs_per_worker: 64
model:
  fcnet_hiddens: [64, 64]
  fcnet_activation: elu
  policy_inputs: [actor]
  value_inputs: [critic]
algorithm:
  train_batch_size: 2_048
  sgd_minibatch_size: 512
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
  iterations: 100
