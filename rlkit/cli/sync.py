"""`command=sync`: send MLflow whatever it lacks of some runs."""

from pathlib import Path

from rlkit.config.saved import saved_config
from rlkit.config.schema import Config
from rlkit.errors import ConfigError, TrainingError
from rlkit.tracking.record import final_status
from rlkit.tracking.run_dir import find_runs
from rlkit.tracking.store import Store
from rlkit.tracking.tracker import Tracker


def sync_runs(config: Config) -> None:
    if config.runs is None:
        raise ConfigError("command=sync needs runs=DIR: a run directory, or one above several.")
    problems = []
    for files in find_runs(Path(config.runs)):
        try:
            with files.locked():
                uri = config.tracking.uri
                if uri is None and not files.mlflow_link.exists() and files.config.exists():
                    uri = saved_config(files.path).tracking.uri
                store = Store.locate(uri, files)
                tracker = Tracker(store, files, revives=False)
                problem = tracker.close(final_status(files), None)
        except ConfigError as error:
            problem = str(error)
        if problem:
            problems.append(problem)
        elif tracker.found_it_deleted:
            print(f"{files.path} was deleted in MLflow. To send it anew, remove its mlflow.json.")
        else:
            print(f"{files.path} is in MLflow: {store.how_to_open(files)}")
    if problems:
        raise TrainingError("\n".join(problems))
