# @package _global_
# Needs the minatar extra.
env:
  id: minatar.gym:BaseEnv
  kwargs:
    game: breakout
    use_minimal_action_set: true
stop:
  timesteps_total: 1_000_000
