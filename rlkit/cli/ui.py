"""`command=ui`: MLflow's UI, on this machine only."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from rlkit.config.schema import Config
from rlkit.errors import ConfigError
from rlkit.tracking.run_dir import RunDir, find_runs
from rlkit.tracking.store import Store, without_password

_HOST = "127.0.0.1"
_LEAN = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


def open_ui(config: Config) -> None:
    """Become the server, so that Ctrl-C and the exit status are its own."""
    linked = (
        [run for run in find_runs(Path(config.runs)) if run.mlflow_link.exists()]
        if config.runs
        else []
    )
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
    # Left to itself the UI opens on its pages for language models, where no run is listed.
    page = "#/experiments?workflowType=machine_learning"
    print(f"MLflow UI: http://{_HOST}:{config.port}/{page} (Ctrl-C stops it)", flush=True)
    command = [sys.executable, "-P", "-m", "mlflow", "ui", "--workers=1"]
    # The URI goes in the environment, where other users cannot read a password in it.
    environment = _LEAN | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": store.uri}
    command += [f"--host={_HOST}", f"--port={config.port}"]
    if os.name == "nt":  # where exec starts another process, and gives the prompt back
        sys.exit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)
