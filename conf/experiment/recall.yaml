# @package _global_
# The cue is 12 steps back, and chunks are 4 steps long, so only the attention memory can reach it.
# With model.attention_memory_training=8 it cannot, and the return stays at 0.5.
defaults:
  - override /model: attention

env:
  id: recall
  kwargs:
    delay: 12
model:
  max_seq_len: 4
  attention_memory_training: 16
  fcnet_hiddens: [32]
  attention_dim: 32
  vf_share_layers: true
sampler:
  num_envs_per_worker: 64
algorithm:
  sgd_minibatch_size: 512
  num_sgd_iter: 4
optimizer:
  lr: 2e-3
  schedule: linear
stop:
  timesteps_total: 150_000
