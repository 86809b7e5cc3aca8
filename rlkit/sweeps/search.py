"""`hydra/sweeper=optuna`: a search whose trials are Hydra jobs.

Hydra's own Optuna plugin pins Optuna below version 3, whose storage cannot live beside MLflow's.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any

import yaml

from rlkit.atomic import write_atomically
from rlkit.errors import ConfigError, TrainingError
from rlkit.messages import logger, rounded
from rlkit.sweeps.base import SteeringSweeper, as_arguments, objective_of
from rlkit.sweeps.continuation import require_same_search
from rlkit.sweeps.pruning import Pruned
from rlkit.sweeps.search_settings import SearchSettings
from rlkit.sweeps.search_space import distribution_of
from rlkit.tracking.study import STUDY, best_trial, load_optuna, open_storage, rerun_on_fresh_seeds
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
        require_same_search(study, settings, space, self._files, partial(self._config_for, fixed))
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
        assert self.launcher is not None
        jobs = [[*fixed, *as_arguments(trial.params)] for trial in trials]
        self.validate_batch_is_legal(jobs)
        states = load_optuna().trial.TrialState
        for trial, job in zip(trials, self.launcher.launch(jobs, trials[0].number), strict=True):
            if isinstance(value := objective_of(job), Pruned):
                outcome, value, state = f"pruned at {rounded(value, 6)}", None, states.PRUNED
            elif value is None:
                state, outcome = states.FAIL, "no result"
            else:
                state, outcome = states.COMPLETE, rounded(value, 6)
            study.tell(trial.number, value, state, skip_if_finished=True)
            print(f"Trial {trial.number}: {outcome}", flush=True)

    def _check(self, settings: SearchSettings, searched: dict[str, Any], fixed: list[str]) -> None:
        if not searched:
            raise ConfigError(
                "hydra/sweeper=optuna has nothing to search. Give a range, as in "
                "'optimizer.lr=tag(log,interval(1e-5,1e-2))', or choices: algorithm.gamma=0.9,0.99."
            )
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
        write_atomically(self._files.best_trial, yaml.safe_dump(summary, sort_keys=False).encode())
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
