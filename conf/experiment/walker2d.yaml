# @package _global_
# Needs the mujoco extra.
defaults:
  - halfcheetah

env:
  id: Walker2d-v5
