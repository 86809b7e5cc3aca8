"""`command=sync`: send MLflow whatever it lacks of some runs."""

from pathlib import Path

from rlkit.errors import ConfigError, TrainingError
from rlkit.plugins.commands import Invocation
from rlkit.tracking.abandoned import is_alive, mark_abandoned, send
from rlkit.tracking.inbox import attending
from rlkit.tracking.run_dir import RunDir, find_runs


def sync_runs(invocation: Invocation) -> None:
    config = invocation.config
    if config.runs is None:
        raise ConfigError("command=sync needs runs=DIR: a run directory, or one above several.")
    owner, runs, problems = RunDir(config.runs), find_runs(Path(config.runs)), []
    mark_abandoned(runs)
    runs = [files for files in runs if not (files.sweep.exists() and is_alive(files))]
    with attending(owner):
        for files in runs:
            try:
                with files.locked():
                    tracker, problem = send(files, owner, config.tracking.uri, print)
            except ConfigError as error:
                problem = str(error)
            if problem:
                problems.append(problem)
            elif tracker.found_it_deleted:
                print(f"{files.path} was deleted in MLflow. To send it anew, remove mlflow.json.")
            else:
                print(f"{files.path} is in MLflow: {tracker.store.how_to_open(files)}")
    if problems:
        raise TrainingError("\n".join(problems))
