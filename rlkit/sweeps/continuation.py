"""Refuses to continue a search whose earlier trials answered another question."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlkit.config.saved import INCIDENTAL, differences, saved_config
from rlkit.config.schema import Config
from rlkit.errors import ConfigError
from rlkit.tracking.run_dir import RunDir


def require_same_search(
    optuna: Any,
    study: Any,
    direction: str,
    space: Mapping[str, Any],
    directory: Path,
    config_for: Callable[[Mapping[str, Any]], Config],
) -> None:
    """`config_for` gives the config that a trial with some parameters would get now."""
    before = study.direction.name.lower()
    changes = {"hydra.sweeper.direction": f"{before} -> {direction}"} if before != direction else {}
    for trial in study.trials:
        for key in space.keys() & trial.distributions.keys():
            old, new = trial.distributions[key], space[key]
            try:
                optuna.distributions.check_distribution_compatibility(old, new)
            except ValueError:
                changes[key] = f"{_spelt(old)} -> {_spelt(new)}"
    for trial in study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        if (files := RunDir(directory / str(trial.number))).config.exists():
            now = config_for({key: x for key, x in trial.params.items() if key in space})
            changes |= differences(saved_config(files.path), now, INCIDENTAL)
            break
    if changes:
        listed = "; ".join(f"{key}: {change}" for key, change in changes.items())
        raise ConfigError(
            f"The search in {directory} cannot go on with these changes: {listed}. Undo them, or "
            "choose another hydra.sweep.dir."
        )


def _spelt(distribution: Any) -> str:
    if hasattr(distribution, "choices"):
        return ",".join(distribution.choices)
    return f"{'log ' * distribution.log}interval({distribution.low},{distribution.high})"
