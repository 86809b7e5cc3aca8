# @package _global_
# Needs rlkit's minatar extra.
defaults:
  - minatar_breakout
  - override /model: resnet

model:
  # The screen is 10 pixels a side: one stage is all that it has room for.
  custom_model_config:
    channels: [16]
    blocks: 1
    features: 128
