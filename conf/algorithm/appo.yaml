# @package _global_
algorithm:
  name: appo
sampler:
  overlap: true
