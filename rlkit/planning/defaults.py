"""Chooses the keys that were left at `auto`, from the spaces, the horizon and the budget.

docs/defaults.md gives the reason for each rule, and what it was tried on.
"""

from typing import Any

from rlkit.config.keys import DEFAULTS, value_of
from rlkit.config.parse import with_chosen
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.planning.budget import Budget
from rlkit.planning.model import PolicySetup, has_images


def with_defaults_chosen(setup: PolicySetup, env: EnvInfo, may_outrun_budget: bool) -> Config:
    """A `Trainer` that was given no budget `may_outrun_budget`, so nothing may decay over it."""
    config = setup.config
    values = {key: value_of(DEFAULTS, key) for key in config.unset}
    if not (env.team or setup.algorithm.offline):
        is_open_ended = may_outrun_budget and config.stop.timesteps_total == "auto"
        steps = None if is_open_ended else Budget.of(config.stop).timesteps
        suited = _for_any_algorithm(setup, env, steps)
        values |= {key: value for key, value in suited.items() if _is_read(key, setup)}
    if env.policies[0].env.is_float64:
        values["env.normalize_obs"] = True
    return with_chosen(config, values)


def _is_read(key: str, setup: PolicySetup) -> bool:
    name = key.removeprefix("algorithm.")
    return name == key or setup.algorithm.reads(name)


def _for_any_algorithm(setup: PolicySetup, env: EnvInfo, steps: int | None) -> dict[str, Any]:
    return {"env.normalize_obs": not has_images(setup.config.model, env)}
