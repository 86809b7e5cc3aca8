defaults:
  - rlkit_search

_target_: hydra_plugins.rlkit.OptunaSweeper
n_trials: 20
n_jobs: 1
seed: 0
direction: auto
seeds: null
pruner: null
params: null
