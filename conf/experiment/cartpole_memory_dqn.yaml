# @package _global_
# CartPole without its velocities, from replay. Try model=mlp to see the need for memory.
defaults:
  - override /algorithm: dqn
  - override /model: lstm

env:
  id: cartpole_no_velocity
  normalize_reward: false
sampler:
  num_envs_per_worker: 16
model:
  fcnet_hiddens: [64]
  post_fcnet_hiddens: [64]
  max_seq_len: 8
  layer_norm: true
algorithm:
  train_batch_size: 256
  replay_ratio: 8
  epsilon: [[0, 1], [30_000, 0.02]]
evaluation:
  every_iterations: 50
stop:
  timesteps_total: 300_000
