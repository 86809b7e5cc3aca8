"""The training process's end of MLflow tracking.

A helper process (`mlflow_writer`) follows result.jsonl and does all the talking to MLflow. Its
seconds of start-up pass while torch loads, a slow store cannot hold up training, and when this
process is killed outright the helper is still there to say so.
"""

import json
import os
import platform
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Literal

from rlkit.config.keys import flatten, spell
from rlkit.runtime.run_dir import RunDir
from rlkit.runtime.tracking_store import Store
from rlkit.version import __version__

Status = Literal["FINISHED", "FAILED", "KILLED"]

_CLOSE_TIMEOUT_S = 120
_HELPER_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default one call to a server that is down takes minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


@dataclass(frozen=True)
class Tracked:
    run_id: str | None
    problem: str | None


class Tracker:
    def __init__(
        self, store: Store, run_dir: RunDir, config: dict[str, Any], tags: dict[str, str]
    ) -> None:
        self._log = run_dir.tracking_log
        versions = {name: version(name) for name in ("torch", "gymnasium", "numpy", "numba")}
        versions |= {"rlkit": __version__, "python": platform.python_version()}
        uri, login = store.credentials_apart()
        request = {
            "uri": uri,
            "run_dir": str(run_dir.path),
            "experiment": config["tracking"]["experiment"],
            "run_name": config["tracking"]["run_name"]
            or f"{config['env']['id']} seed={config['seed']}",
            "params": {key: spell(value) for key, value in flatten(config).items()},
            "tags": {
                "seed": str(config["seed"]),
                "run_dir": str(run_dir.path),
                **{f"version.{name}": number for name, number in versions.items()},
                **tags,
            },
        }
        with self._log.open("ab") as log:
            self._helper = subprocess.Popen(
                # -P: a user's own random.py or yaml.py must not be imported in MLflow's place.
                [sys.executable, "-P", "-m", "rlkit.runtime.mlflow_writer"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=_HELPER_DEFAULTS | dict(os.environ) | login,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        assert self._helper.stdin is not None
        with suppress(BrokenPipeError):  # `close` reports a helper that died
            print(json.dumps(request), file=self._helper.stdin, flush=True)

    def close(self, status: Status) -> Tracked:
        """Wait until everything is recorded."""
        try:
            answer, _ = self._helper.communicate(status + "\n", _CLOSE_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._helper.kill()
            self._helper.communicate()
            return Tracked(None, f"no answer in {_CLOSE_TIMEOUT_S} s (see {self._log})")
        if self._helper.returncode != 0:
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            return Tracked(None, f"{last_line[:300]} (see {self._log})")
        return Tracked(answer.split()[-1], None)
