# @package _global_
# A cue from 12 steps back, inside the chunks that gradients go through.
defaults:
  - override /model: lstm

env:
  id: recall
model:
  fcnet_hiddens: [32]
  max_seq_len: 26
algorithm:
  train_batch_size: 1040
  sgd_minibatch_size: 130
optimizer:
  lr: 1e-3
stop:
  timesteps_total: 30_000
