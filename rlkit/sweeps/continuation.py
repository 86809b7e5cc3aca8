"""Refuses to continue a search whose earlier trials answered another question."""

from collections.abc import Callable, Mapping
from typing import Any

from rlkit.checkpoints.run_config import run_config
from rlkit.config.rules import spell
from rlkit.config.saved import INCIDENTAL, differences
from rlkit.config.schema import Config
from rlkit.errors import ConfigError
from rlkit.sweeps.search_settings import SearchSettings
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.study import load_optuna, runs_of_trial


def require_same_search(
    study: Any,
    settings: SearchSettings,
    space: Mapping[str, Any],
    sweep: RunDir,
    config_for: Callable[[Mapping[str, Any]], Config],
) -> None:
    """`config_for` gives the config that a trial with some parameters would get now."""
    optuna, changes = load_optuna(), {}
    if settings.direction not in ("auto", before := study.direction.name.lower()):
        changes["hydra.sweeper.direction"] = f"{before} -> {settings.direction}"
    trials = [trial for trial in study.trials if trial.state.name != "FAIL"]
    if trials and set(seeds := study.user_attrs.get("seeds") or ()) != set(settings.seeds or ()):
        changes["hydra.sweeper.seeds"] = f"{spell(seeds or None)} -> {spell(settings.seeds)}"
    for trial in study.trials:
        for key in space.keys() & trial.distributions.keys():
            old, new = trial.distributions[key], space[key]
            try:
                optuna.distributions.check_distribution_compatibility(old, new)
            except ValueError:
                changes[key] = f"{_spelt(old)} -> {_spelt(new)}"
    for trial in trials:
        if runs := runs_of_trial(sweep, trial.number):
            now = config_for({key: x for key, x in trial.params.items() if key in space})
            ignored = INCIDENTAL + ((("seed",)) if settings.seeds else ())
            changes |= differences(run_config(runs[0].path), now, ignored)
            break
    if changes:
        listed = "; ".join(f"{key}: {change}" for key, change in changes.items())
        raise ConfigError(
            f"The search in {sweep.path} cannot go on with these changes: {listed}. Undo them, or "
            "choose another hydra.sweep.dir."
        )


def _spelt(distribution: Any) -> str:
    if hasattr(distribution, "choices"):
        return ",".join(distribution.choices)
    return (
        f"{(('log ') if distribution.log else '')}interval({distribution.low},{distribution.high})"
    )
