"""`hydra/sweeper=optuna`: a search whose trials are Hydra jobs.

Hydra's own Optuna plugin pins Optuna below version 3, whose storage cannot live beside MLflow's.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, open_dict

from rlkit.checkpoints.run_config import run_config
from rlkit.config.compose import finish_config
from rlkit.config.rules import RejectedError, choice, integer
from rlkit.config.schema import Config
from rlkit.errors import ConfigError, TrainingError, did_you_mean
from rlkit.importing import import_module
from rlkit.sweeps.continuation import require_same_search
from rlkit.tracking.run_dir import RunDir

_RULES = {
    "n_trials": integer(1, 10**6),
    "n_jobs": integer(1, 10**4),
    "seed": integer(0, 2**31),
    "direction": choice("maximize", "minimize"),
}


def register_sweeper() -> None:
    # Hydra accepts only names under hydra_plugins, and would import such a package in every
    # Hydra program on the machine.
    Plugins.instance().class_name_to_class["hydra_plugins.rlkit.OptunaSweeper"] = OptunaSweeper


class OptunaSweeper(Sweeper):
    def __init__(self, params: Mapping[str, str] | None, **settings: Any) -> None:
        self._params, self._settings = params or {}, settings

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.config, self.hydra_context = config, hydra_context
        self._directory = Path(config.hydra.sweep.dir).resolve()
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> None:
        assert self.launcher is not None
        optuna = import_module("optuna", "hydra/sweeper=optuna")
        for name in self._settings.keys() - _RULES.keys():
            known = [*_RULES, "params"]
            raise ConfigError(
                f"There is no key hydra.sweeper.{name}.{did_you_mean(name, known)} "
                f"The search takes: {', '.join(known)}."
            )
        trial_count, at_once, seed, direction = map(self._setting, _RULES)
        space, fixed = self._search_space(optuna, arguments)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            storage=f"sqlite:///{self._directory / 'optuna.db'}",
            study_name="rlkit",
            direction=direction,
            load_if_exists=True,
        )
        config_for = partial(self._config_for, fixed)
        require_same_search(optuna, study, direction, space, self._directory, config_for)
        states = optuna.trial.TrialState
        for trial in study.get_trials(states=[states.RUNNING]):  # left by an interrupted search
            study.tell(trial.number, state=states.FAIL)
        done = len(study.trials)
        # Seeded anew, or a continued search would draw its first trials again.
        study.sampler = optuna.samplers.TPESampler(seed=seed + done, constant_liar=at_once > 1)

        for first in range(done, trial_count, at_once):
            trials = [study.ask(space) for _ in range(min(at_once, trial_count - first))]
            jobs = [[*fixed, *_arguments(trial.params)] for trial in trials]
            self.validate_batch_is_legal(jobs)
            for trial, job in zip(trials, self.launcher.launch(jobs, first), strict=True):
                value = _objective(job)
                study.tell(trial, value, states.FAIL if value is None else states.COMPLETE)
                print(
                    f"Trial {trial.number}: {'no result' if value is None else value}", flush=True
                )
        if not study.get_trials(states=[states.COMPLETE]):
            raise TrainingError("No trial gave a value for `objective`, so there is no best one.")
        self._announce(study.best_trial, study.get_trials(states=[states.FAIL]))

    def _config_for(self, fixed: Sequence[str], params: Mapping[str, Any]) -> Config:
        assert self.hydra_context is not None
        assert self.config is not None
        overrides = [*fixed, *_arguments(params)]
        tree = self.hydra_context.config_loader.load_sweep_config(self.config, overrides)
        with open_dict(tree):
            del tree["hydra"]
        return finish_config(tree, overrides, {}, run_config)

    def _setting(self, name: str) -> Any:
        rule, value = _RULES[name], self._settings[name]
        try:
            return rule.convert(value)
        except RejectedError as hint:
            raise ConfigError(
                f"hydra.sweeper.{name}={value}: expected {rule.expects}.{hint}"
            ) from None

    def _search_space(self, optuna: Any, arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
        assert self.hydra_context is not None
        parser = OverridesParser.create(self.hydra_context.config_loader)
        lines = [*(f"{key}={values}" for key, values in self._params.items()), *arguments]
        latest = {
            override.get_key_element(): override for override in parser.parse_overrides(lines)
        }
        space = {
            key: _distribution(optuna, o) for key, o in latest.items() if o.is_sweep_override()
        }
        if not space:
            raise ConfigError(
                "hydra/sweeper=optuna has nothing to search. Give a range, as in "
                "'optimizer.lr=tag(log,interval(1e-5,1e-2))', or choices: algorithm.gamma=0.9,0.99."
            )
        return space, [str(o.input_line) for key, o in latest.items() if key not in space]

    def _announce(self, best: Any, failed: Sequence[Any]) -> None:
        summary = {
            "trial": best.number,
            "value": best.value,
            "overrides": _arguments(best.params),
            "run_dir": str(self._directory / str(best.number)),
            "failed_trials": [trial.number for trial in failed],
        }
        RunDir(self._directory).best_trial.write_text(
            yaml.safe_dump(summary, sort_keys=False), "utf-8"
        )
        lost = f" ({len(failed)} failed)" if failed else ""
        print(f"Best trial{lost}: {best.number}, at {best.value:.6g}:", *_arguments(best.params))


def _distribution(optuna: Any, override: Override) -> Any:
    kinds, sweep = optuna.distributions, override.value()
    if not isinstance(sweep, IntervalSweep):
        return kinds.CategoricalDistribution(list(override.sweep_string_iterator()))
    kind = kinds.IntDistribution if isinstance(sweep.start, int) else kinds.FloatDistribution
    try:
        return kind(sweep.start, sweep.end, log="log" in sweep.tags)
    except ValueError as error:
        raise ConfigError(f"{override.input_line}: {error}") from None


def _arguments(params: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in params.items()]


def _objective(job: JobReturn) -> float | None:
    value = job.return_value if job.status is JobStatus.COMPLETED else None
    return value if value is not None and math.isfinite(value) else None
