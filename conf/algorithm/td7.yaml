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
