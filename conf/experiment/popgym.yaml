# @package _global_
# POPGym's card games, which need the popgym extra. They pay for each answer at once, so a short
# horizon is enough. Name another in env.id.
defaults:
  - override /model: memory

env:
  id: popgym:popgym-RepeatPreviousHard-v0
model:
  max_seq_len: 128
  fcnet_hiddens: [64]
  post_fcnet_hiddens: [64]
  vf_share_layers: true
sampler:
  num_envs_per_worker: 16
algorithm:
  sgd_minibatch_size: 256
  num_sgd_iter: 2
  gamma: 0.5
  gae_lambda: 0.5
  # With less, the policy stops trying the answers that are seldom right, such as high counts.
  entropy_coeff: 0.1
  entropy_schedule: linear
optimizer:
  lr: 2e-3
stop:
  timesteps_total: 1_000_000
