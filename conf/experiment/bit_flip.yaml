# @package _global_
# Flipping 15 bits to match a goal. With algorithm.hindsight=null it is almost never reached.
defaults:
  - override /algorithm: dqn

env:
  id: bit_flip
model:
  fcnet_hiddens: [256]
algorithm:
  hindsight: future
  train_batch_size: 128
  replay_ratio: 32
  gamma: 0.9
  epsilon: 0.1
evaluation:
  every_iterations: 10
  episodes: 200
stop:
  timesteps_total: 50_000
