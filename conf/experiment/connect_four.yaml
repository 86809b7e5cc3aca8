# @package _global_
# Connect four by self-play. Needs the pettingzoo extra.
env:
  # Its masks already keep out the illegal moves that PettingZoo's slow wrappers check for.
  id: pettingzoo.classic.connect_four.connect_four:raw_env
  normalize_reward: false
multi_agent:
  self_play:
    enabled: true
    snapshot_every: 50_000
    current: 0.6
    uniform: 0.1
    prioritized: 0.3
sampler:
  num_envs_per_worker: 128
model:
  fcnet_hiddens: [512, 256, 128]
  fcnet_activation: relu
  vf_share_layers: true
algorithm:
  train_batch_size: 4096
  sgd_minibatch_size: 256
  num_sgd_iter: 4
  # A short horizon teaches it to take and block wins, and varied games to do so anywhere.
  gamma: 0.7
  gae_lambda: 0.3
  entropy_coeff: 0.15
  vf_loss_coeff: 3
optimizer:
  name: adamw
  weight_decay: 0.1
  lr: 1e-3
  schedule: linear
evaluation:
  every_iterations: 20
  episodes: 200
checkpoints:
  best_by: evaluation/return_mean
stop:
  # The opponents decide as often again.
  timesteps_total: 1_470_000
