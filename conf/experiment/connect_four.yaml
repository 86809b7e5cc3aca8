# @package _global_
# Connect four by self-play, for about 10 minutes of one core. One policy has both seats, so it
# learns from every move and has no pool. Needs the pettingzoo extra.
defaults:
  - override /algorithm: klent
env:
  # Its masks already keep out the illegal moves that PettingZoo's slow wrappers check for.
  id: pettingzoo.classic.connect_four.connect_four:raw_env
  normalize_reward: false
sampler:
  num_envs_per_worker: 256
model:
  # A filter sees whole lines of four, and learns from all parts of the board.
  encoder: cnn
  conv_filters: [[128, 4, 1]]
  fcnet_hiddens: [64, 64]
  fcnet_activation: relu
  layer_norm: true
  vf_share_layers: true
algorithm:
  train_batch_size: 4096
  sgd_minibatch_size: 256
  num_sgd_iter: 1
  # With a discount it prefers a win now to a win later.
  gamma: 0.95
  vf_loss_coeff: 4
optimizer:
  name: adamw
  weight_decay: 0.1
  lr: 2e-3
  schedule: linear
stop:
  timesteps_total: 15_000_000
