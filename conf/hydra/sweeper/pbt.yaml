_target_: hydra_plugins.rlkit.PopulationSweeper
population: 8
generations: 10
replaced_share: 0.25
seed: 0
direction: auto
params: null
