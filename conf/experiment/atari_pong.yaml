# @package _global_
# Needs the atari extra, and a GPU to finish in hours. ALE's batched env does the standard
# preprocessing: 84 x 84 grey frames, skipped and stacked by 4, and rewards clipped to their sign.
# For a game whose rewards are not all +/-1, add env.kwargs.reward_clipping=false to log its score.
defaults:
  - override /model: cnn

env:
  id: ale_py:ALE/Pong-v5
  vectorize: native
  normalize_reward: false
algorithm:
  train_batch_size: 1024
  sgd_minibatch_size: 256
  num_sgd_iter: 4
  clip_param: 0.1
  entropy_coeff: 0.01
optimizer:
  lr: 2.5e-4
  schedule: linear
stop:
  timesteps_total: 10_000_000
