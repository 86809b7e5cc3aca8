"""What a search's trials know of it: its keys under `hydra.sweeper`, and its pruner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlkit.config.rules import OPTIONS, Rule, choice, integer, list_of
from rlkit.errors import ConfigError, did_you_mean
from rlkit.tracking.study import STUDY, load_optuna, open_storage
from rlkit.tracking.sweep import SweepMember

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


def checked_settings(values: Mapping[str, Any], rules: Mapping[str, Rule]) -> dict[str, Any]:
    if (name := min(values.keys() - rules.keys(), default=None, key=str)) is not None:
        known = [*rules, "params"]
        raise ConfigError(
            f"There is no key hydra.sweeper.{name}.{did_you_mean(name, known)} "
            f"The search takes: {', '.join(known)}."
        )
    return {key: rules[key].check(f"hydra.sweeper.{key}", x) for key, x in values.items()}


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
        settings = cls(**checked_settings(values, _RULES))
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


class Pruned(float):
    """What a job returns if it was stopped: the value that it had then."""


class Judge:
    """Hears a trial's intermediate values, and says when it should stop."""

    def __init__(self, member: SweepMember, settings: SearchSettings) -> None:
        optuna, storage = load_optuna(), open_storage(member.sweep)
        study = optuna.load_study(
            study_name=STUDY,
            storage=storage,
            sampler=optuna.samplers.RandomSampler(),  # idle, since the parameters are drawn
            pruner=settings.build_pruner(),
        )
        study_id = storage.get_study_id_from_name(STUDY)
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, member.number)
        self._trial = optuna.trial.Trial(study, trial_id)
        self.last_rung: int = storage.get_trial(trial_id).last_step or 0
        """The latest that it has been told of, perhaps before an interruption."""

    def report(self, value: float, rung: int) -> None:
        self._trial.report(value, rung)
        self.last_rung = rung

    def should_prune(self) -> bool:
        return bool(self.last_rung and self._trial.should_prune())
