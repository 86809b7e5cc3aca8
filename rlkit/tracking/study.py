"""The storage in which a search keeps its trials."""

from contextlib import suppress
from typing import Any

from rlkit.config.command_line import command_line, override
from rlkit.config.saved import saved_config
from rlkit.errors import ConfigError
from rlkit.importing import import_module
from rlkit.tracking.objective import steps_taken
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep import jobs_of

STUDY = "rlkit"
_FRESH_SEEDS = 5


def load_optuna() -> Any:
    optuna = import_module("optuna", "hydra/sweeper=optuna")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def open_storage(sweep: RunDir) -> Any:
    """Open the study: a journal on a cluster, where SQLite's locks are unsafe."""
    if sweep.journal.exists():
        storages = load_optuna().storages
        return storages.JournalStorage(storages.journal.JournalFileBackend(str(sweep.journal)))
    patient = {"connect_args": {"timeout": 60}}  # parallel trials take turns to write
    return load_optuna().storages.RDBStorage(f"sqlite:///{sweep.study}", engine_kwargs=patient)


def runs_of_trial(sweep: RunDir, number: int) -> list[RunDir]:
    """Return a trial's runs. Its directory is a run, or holds one for each seed."""
    trial = RunDir(sweep.path / str(number))
    return [files for files in (trial, *jobs_of(trial)) if files.config.exists()]


def best_trial(study: Any, sweep: RunDir) -> Any:
    """Of trials that tie, as those do that reach a target, return the one with the fewest steps."""
    completed = study.get_trials(states=[load_optuna().trial.TrialState.COMPLETE])
    tied = [trial for trial in completed if trial.value == study.best_value]
    return min(tied, key=lambda trial: steps_taken(runs_of_trial(sweep, trial.number)))


def rerun_on_fresh_seeds(sweep: RunDir, number: int) -> str | None:
    """Return the command that trains a trial's config on seeds that the search has not seen."""
    if not (runs := runs_of_trial(sweep, number)):
        return None
    used = set()
    for files in jobs_of(sweep):
        with suppress(ConfigError):
            used.add(saved_config(files.path).seed)
    fresh = [str(seed) for seed in range(len(used) + _FRESH_SEEDS) if seed not in used]
    seeds = f"seed={','.join(fresh[:_FRESH_SEEDS])}"
    return command_line("-m", "command=rerun", override("checkpoint", runs[0].path), seeds)
