# @package _global_
# For a GPU and about 16 cores, with the atari extra. ALE's batched env does the standard
# preprocessing on threads of its own: 84 x 84 grey frames, skipped and stacked by 4.
defaults:
  - override /model: cnn

env:
  id: ale_py:ALE/Pong-v5
  vectorize: native
  kwargs:
    reward_clipping: false  # so that the game's score is logged
  clip_reward: 1
  normalize_reward: false
sampler:
  num_envs_per_worker: 64
  overlap: true
algorithm:
  train_batch_size: 8192
  sgd_minibatch_size: 2048
  num_sgd_iter: 4
  entropy_coeff: 0.01
optimizer:
  lr: 3e-4
  schedule: adaptive_kl
  grad_clip: 1.0
stop:
  episode_return_mean: 18
  timesteps_total: 10_000_000
