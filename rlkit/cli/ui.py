"""`command=ui`: MLflow's UI, on this machine only."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rlkit.config.secrets import without_password
from rlkit.errors import ConfigError
from rlkit.messages import logger
from rlkit.plugins.commands import Invocation
from rlkit.tracking.abandoned import settle
from rlkit.tracking.run_dir import RunDir, find_runs, read_json, remove_if_unused
from rlkit.tracking.store import Store

_HOST, _OUTPUTS = "127.0.0.1", Path("outputs")
_TRAINING = "workflowType=machine_learning"
_LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


def open_ui(invocation: Invocation) -> None:
    """Become the server, so that Ctrl-C and the exit status are its own."""
    config = invocation.config
    remove_if_unused(invocation.directory)  # now, since the server takes over this process
    found = find_runs(Path(config.runs)) if config.runs else _runs_here()
    settle(found, RunDir(config.runs or _OUTPUTS), config.tracking.uri if config.runs else None)
    linked = [run for run in found if config.runs and run.mlflow_link.exists()]
    if config.runs and not linked:
        raise ConfigError(f"runs={config.runs}: it holds no run that was recorded in MLflow.")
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
    page = _first_page(store, linked, config.tracking.experiment)
    print(f"MLflow UI: http://{_HOST}:{config.port}/{page} (Ctrl-C stops it)", flush=True)
    command = [sys.executable, "-P", "-m", "mlflow", "ui", "--workers=1"]
    # The URI goes in the environment, where other users cannot read a password in it.
    environment = dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": store.uri}
    command += [f"--host={_HOST}", f"--port={config.port}"]
    if os.name == "nt":  # where exec starts another process, and gives the prompt back
        sys.exit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)


def _runs_here() -> list[RunDir]:
    with suppress(ConfigError):
        return find_runs(_OUTPUTS)
    return []


def _first_page(store: Store, linked: list[RunDir], experiment: str) -> str:
    from rlkit.tracking.mlflow_view import page_with_charts

    run_id = read_json(linked[0].mlflow_link).get("run_id") if linked else None
    try:
        page = page_with_charts(store, run_id, experiment)
    except Exception as error:  # a store that cannot be written to can still be looked at
        logger.info(f"the batch chart was not saved: {without_password(str(error))[:300]}")
        page = None
    # Left to itself the UI opens on its pages for language models, where no run is listed.
    return f"{page}&{_TRAINING}" if page else f"#/experiments?{_TRAINING}"
