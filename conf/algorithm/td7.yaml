# @package _global_
algorithm:
  name: td7
  train_batch_size: 256
  replay_ratio: 256
  prioritized_replay: true
  prioritized_replay_alpha: 0.4
  prioritized_replay_beta: 0
model:
  custom_model: td7
optimizer:
  lr: 3e-4  # at a higher rate the embeddings change too much from one period to the next
