"""`hydra/sweeper=optuna`: a search whose trials are Hydra jobs.

Hydra's own Optuna plugin pins Optuna below version 3, whose storage cannot live beside MLflow's.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from rlkit.checkpoints.run_config import run_config
from rlkit.config.rules import spell
from rlkit.config.saved import INCIDENTAL, differences
from rlkit.errors import ConfigError, TrainingError
from rlkit.messages import logger, rounded
from rlkit.sweeps.base import SteeringSweeper, as_arguments
from rlkit.sweeps.search_settings import Pruned, SearchSettings
from rlkit.tracking.run_dir import write_yaml
from rlkit.tracking.study import (
    STUDY,
    best_trial,
    load_optuna,
    open_storage,
    rerun_on_fresh_seeds,
    runs_of_trial,
)
from rlkit.tracking.sweep_command import key_of


class OptunaSweeper(SteeringSweeper):
    """A Hydra sweeper whose trials are chosen and pruned by Optuna."""

    def sweep(self, arguments: list[str]) -> None:
        optuna = load_optuna()
        settings = SearchSettings.parse(self._given)
        settings.build_pruner()  # so that a mistake shows before any trial
        searched, fixed = self._split(arguments)
        self._check(settings, searched, fixed)
        is_local = any(name in type(self.launcher).__name__ for name in ("Basic", "Joblib"))
        if settings.pruner and not is_local and not self._files.database.exists():
            self._files.journal.touch()
        # A study that exists keeps its own.
        direction = self._direction() if settings.direction == "auto" else settings.direction
        study = optuna.create_study(
            storage=open_storage(self._files),
            study_name=STUDY,
            direction=direction,
            load_if_exists=True,
        )
        space = {key: distribution_of(each, study.trials) for key, each in searched.items()}
        self._refuse("search", self._changes(study, settings, space, fixed))
        study.set_user_attr("seeds", settings.seeds)
        # Seeded anew, or a continued search would draw its first trials again.
        study.sampler = optuna.samplers.TPESampler(
            seed=settings.seed + len(study.trials), constant_liar=settings.n_jobs > 1
        )
        trials = _trials_to_run(study, space, settings.n_trials)
        while batch := list(islice(trials, settings.n_jobs)):
            # A launcher numbers its jobs consecutively, and those numbers are the trials'.
            for _, run in groupby(enumerate(batch), lambda each: each[1].number - each[0]):
                self._run(study, [trial for _, trial in run], fixed)
        self._announce(study)

    def _run(self, study: Any, trials: Sequence[Any], fixed: Sequence[str]) -> None:
        scores = self._launch(fixed, [trial.params for trial in trials], trials[0].number)
        states = load_optuna().trial.TrialState
        for trial, value in zip(trials, scores, strict=True):
            if isinstance(value, Pruned):
                outcome, value, state = f"pruned at {rounded(value, 6)}", None, states.PRUNED
            elif value is None:
                state, outcome = states.FAIL, "no result"
            else:
                state, outcome = states.COMPLETE, rounded(value, 6)
            study.tell(trial.number, value, state, skip_if_finished=True)
            print(f"Trial {trial.number}: {outcome}", flush=True)

    def _check(self, settings: SearchSettings, searched: dict[str, Any], fixed: list[str]) -> None:
        if self._command == "rerun":
            raise ConfigError("command=rerun cannot be searched. Give the run's keys instead.")
        if self._command != "train" and (settings.pruner or settings.seeds):
            raise ConfigError("hydra.sweeper.pruner and seeds are for command=train only.")
        if settings.seeds and "seed" in map(key_of, [*searched, *fixed]):
            raise ConfigError("hydra.sweeper.seeds sets each run's seed. Leave out seed.")
        if "seed" in map(key_of, searched):
            logger.info(
                "seed is searched like any other key, so the best trial may only be the "
                "luckiest. To score trials by their mean over seeds: 'hydra.sweeper.seeds=[0,1,2]'."
            )

    def _changes(
        self, study: Any, settings: SearchSettings, space: dict[str, Any], fixed: list[str]
    ) -> dict[str, str]:
        """Return what would have new trials answer another question than the earlier ones."""
        changes = {}
        if settings.direction not in ("auto", before := study.direction.name.lower()):
            changes["hydra.sweeper.direction"] = f"{before} -> {settings.direction}"
        trials = [trial for trial in study.trials if trial.state.name != "FAIL"]
        seeds = study.user_attrs.get("seeds") or ()
        if trials and set(seeds) != set(settings.seeds or ()):
            changes["hydra.sweeper.seeds"] = f"{spell(seeds or None)} -> {spell(settings.seeds)}"
        for trial in study.trials:
            for key in space.keys() & trial.distributions.keys():
                old, new = trial.distributions[key], space[key]
                try:
                    load_optuna().distributions.check_distribution_compatibility(old, new)
                except ValueError:
                    changes[key] = f"{_spelt(old)} -> {_spelt(new)}"
        for trial in trials:
            if runs := runs_of_trial(self._files, trial.number):
                now = self._config_for(fixed, {k: x for k, x in trial.params.items() if k in space})
                ignored = INCIDENTAL + (("seed",) if settings.seeds else ())
                return changes | differences(run_config(runs[0].path), now, ignored)
        return changes

    def _announce(self, study: Any) -> None:
        states = load_optuna().trial.TrialState
        if not study.get_trials(states=[states.COMPLETE]):
            raise TrainingError(
                "No trial gave a value for `objective`, so there is no best one. An estimate that "
                "a run does not trust is no value."
            )
        best = best_trial(study, self._files)
        directory = self._files.path / str(best.number)
        failed, pruned = (
            [trial.number for trial in study.get_trials(states=[state])]
            for state in (states.FAIL, states.PRUNED)
        )
        summary = {
            "trial": best.number,
            "value": best.value,
            "overrides": as_arguments(best.params),
            "run_dir": str(directory),
            "failed_trials": failed,
            "pruned_trials": pruned,
            "on_fresh_seeds": rerun_on_fresh_seeds(self._files, best.number),
        }
        write_yaml(self._files.best_trial, summary)
        lost = f" ({len(failed)} failed)" if failed else ""
        print(
            f"Best trial{lost}: {best.number}, at {rounded(best.value, 6)}:",
            *as_arguments(best.params),
        )
        if summary["on_fresh_seeds"]:
            print(
                f"That value is biased by the choice. On fresh seeds: {summary['on_fresh_seeds']}"
            )


def _trials_to_run(study: Any, space: Mapping[str, Any], total: int) -> Iterator[Any]:
    """First those that an interruption left, and then new ones, each drawn when it is asked for."""
    states = load_optuna().trial.TrialState
    for trial in study.get_trials(states=[states.RUNNING]):
        if trial.params.keys() == space.keys():
            yield trial
        else:  # it was cut off while being drawn
            study.tell(trial.number, state=states.FAIL)
    for _ in range(len(study.trials), total):
        yield study.ask(space)


def _spelt(distribution: Any) -> str:
    if hasattr(distribution, "choices"):
        return ",".join(distribution.choices)
    return f"{'log ' if distribution.log else ''}interval({distribution.low},{distribution.high})"


def distribution_of(override: Override, trials: Sequence[Any]) -> Any:
    """Return Optuna's distribution for a swept value.

    A study whose `trials` took a range as unordered choices goes on doing so.
    """
    kinds, sweep, key = load_optuna().distributions, override.value(), override.get_key_element()
    were_choices = any(hasattr(trial.distributions.get(key), "choices") for trial in trials)
    low: Any
    high: Any
    try:
        if isinstance(sweep, IntervalSweep):
            low, high, spacing = sweep.start, sweep.end, {}
        elif isinstance(sweep, RangeSweep) and not were_choices:
            low, high = _ends(sweep)
            spacing = {"step": abs(sweep.step)}
        else:
            return kinds.CategoricalDistribution(list(override.sweep_string_iterator()))
        is_whole = all(isinstance(number, int) for number in (low, high, *spacing.values()))
        kind = kinds.IntDistribution if is_whole else kinds.FloatDistribution
        return kind(low, high, log="log" in sweep.tags, **spacing)
    except ValueError as error:
        raise ConfigError(f"{override.input_line}: {error}") from None


def _ends(sweep: Any) -> list[float]:
    # Rounded, since in floats three steps of 0.1 are not quite 0.3.
    count = math.ceil(round((sweep.stop - sweep.start) / sweep.step, 9)) if sweep.step else 0
    if count < 1:
        raise ValueError("the range is empty.")
    return sorted([sweep.start, round(sweep.start + (count - 1) * sweep.step, 12)])
