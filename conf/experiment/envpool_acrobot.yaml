# @package _global_
# Needs the envpool extra.
env:
  id: envpool
  vectorize: native
  kwargs:
    task: Acrobot-v1
sampler:
  num_envs_per_worker: 32
stop:
  timesteps_total: 500_000
