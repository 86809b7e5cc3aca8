"""`command=ui`: MLflow's UI, on this machine only."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from rlkit.config.keys import DEFAULTS
from rlkit.config.secrets import without_password
from rlkit.errors import ConfigError
from rlkit.plugins.commands import Invocation
from rlkit.tracking.abandoned import settle
from rlkit.tracking.run_dir import RunDir, find_runs, read_json, remove_if_unused
from rlkit.tracking.store import Store

_HOST, _OUTPUTS = "127.0.0.1", Path("outputs")
_LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


def open_ui(invocation: Invocation) -> None:
    config = invocation.config
    remove_if_unused(invocation.directory)  # now, since a signal may end the server
    found = find_runs(Path(config.runs)) if config.runs else _runs_here()
    settle(found, RunDir(config.runs or _OUTPUTS), config.tracking.uri if config.runs else None)
    linked = [run for run in found if config.runs and run.mlflow_link.exists()]
    linked.sort(key=lambda run: -read_json(run.record).get("started_ms", 0))
    if config.runs and not linked:
        raise ConfigError(f"runs={config.runs}: it holds no run that was tracked in MLflow.")
    store = Store.locate(config.tracking.uri, linked[0] if linked else RunDir("."))
    if store.is_server:
        print(f"The runs are on a server, which has its own UI: {without_password(store.uri)}")
        return
    if store.sqlite_file is not None and not store.sqlite_file.exists():
        raise ConfigError(
            f"There is no store at {store.sqlite_file}. Run this where you trained, or give "
            "runs=DIR or tracking.uri."
        )
    try:
        socket.create_server((_HOST, config.port)).close()
    except OSError as error:
        raise ConfigError(f"port={config.port}: {error.strerror}. Choose another.") from None
    print("Starting MLflow.", flush=True)
    os.environ.update(_LEAN | dict(os.environ))
    from rlkit.tracking.mlflow_view import FIRST_PAGE, experiment_to_show, serve

    name = config.tracking.experiment
    is_named = "tracking.experiment" in invocation.keys or name != DEFAULTS.tracking.experiment
    run_id = read_json(linked[0].mlflow_link).get("run_id") if linked else None
    experiment = experiment_to_show(store, name if is_named else None, run_id)
    print(f"MLflow UI: http://{_HOST}:{config.port}{FIRST_PAGE} (Ctrl-C stops it)", flush=True)
    serve(store, experiment, _HOST, config.port)


def _runs_here() -> list[RunDir]:
    with suppress(ConfigError):
        return find_runs(_OUTPUTS)
    return []
