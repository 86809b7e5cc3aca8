"""The keys under `hydra.sweeper` that a search takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlkit.config.rules import OPTIONS, choice, integer, list_of
from rlkit.errors import ConfigError, did_you_mean
from rlkit.tracking.study import load_optuna

SWEEPER = "hydra_plugins.rlkit.OptunaSweeper"
POPULATION_SWEEPER = "hydra_plugins.rlkit.PopulationSweeper"
RUNGS = 20
"""The pruner's steps are shares of the budget, so that trials with any batch size compare."""

_PRUNERS: dict[str, tuple[str, dict[str, Any]]] = {
    "median": ("MedianPruner", {}),
    "percentile": ("PercentilePruner", {"percentile": 25.0}),
    "successive_halving": ("SuccessiveHalvingPruner", {"min_resource": 2, "reduction_factor": 2}),
    "hyperband": ("HyperbandPruner", {"min_resource": 2, "max_resource": RUNGS}),
    "threshold": ("ThresholdPruner", {}),
}
_RULES = {
    "n_trials": integer(1, 10**6),
    "n_jobs": integer(1, 10**4),
    "seed": integer(0, 2**31),
    "direction": choice("auto", "maximize", "minimize"),
    "seeds": list_of(integer(0, 2**32 - 1), longest=100, shortest=1).or_null(),
    "pruner": choice(*_PRUNERS).or_null(),
    "pruner_config": OPTIONS,
}


@dataclass(frozen=True)
class SearchSettings:
    """The checked settings of an Optuna search."""

    n_trials: int
    n_jobs: int
    seed: int
    direction: str
    seeds: tuple[int, ...] | None = None
    pruner: str | None = None
    pruner_config: Mapping[str, Any] | None = None

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "SearchSettings":
        name = min(values.keys() - _RULES.keys(), default=None, key=str)
        if name is not None:
            known = [*_RULES, "params"]
            raise ConfigError(
                f"There is no key hydra.sweeper.{name}.{did_you_mean(name, known)} "
                f"The search takes: {', '.join(known)}."
            )
        settings = cls(**{k: _RULES[k].check(f"hydra.sweeper.{k}", x) for k, x in values.items()})
        if settings.seeds and len(set(settings.seeds)) < len(settings.seeds):
            raise ConfigError("hydra.sweeper.seeds has a seed twice. Give each once.")
        if settings.pruner_config and not settings.pruner:
            raise ConfigError("hydra.sweeper.pruner_config needs a hydra.sweeper.pruner.")
        return settings

    def build_pruner(self) -> Any:
        if self.pruner is None:
            return None
        name, defaults = _PRUNERS[self.pruner]
        try:
            return getattr(load_optuna().pruners, name)(
                **{**defaults, **(self.pruner_config or {})}
            )
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"hydra.sweeper.pruner_config, for Optuna's {name}: {error}"
            ) from None
