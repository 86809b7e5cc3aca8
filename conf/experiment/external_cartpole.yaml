# @package _global_
# Trains on simulators that call in, such as rlkit/server/cartpole.mjs.
env:
  id: external
  observation_space: {type: Box, shape: [4]}
  action_space: {type: Discrete, n: 2}
stop:
  episode_return_mean: 475
  timesteps_total: 300_000
