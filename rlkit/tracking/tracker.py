"""The training process's end of MLflow tracking.

A helper process (`mlflow_writer`) follows the run directory and does all the talking to MLflow. Its
seconds of start-up pass while torch loads, a slow store cannot hold up training, and when this
process is killed outright the helper is still there to say so.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress

from rlkit.tracking.record import Status
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.store import Store, without_password

RETRYING = "will try again"
"""What the helper writes to its log after a failure."""

_CLOSE_TIMEOUT_S, _START_TIMEOUT_S = 120, 60
# A short run waits for the helper, which would spend a second collecting garbage while it imports.
_HELPER = "import gc; gc.set_threshold(200_000); import rlkit.tracking.mlflow_writer as w; w.main()"
_HELPER_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default one call to a server that is down takes minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


class Tracker:
    def __init__(self, store: Store, files: RunDir) -> None:
        self._store, self._log, self._link = store, files.tracking_log, files.mlflow_link
        uri, login = store.credentials_apart()
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self._helper = subprocess.Popen(
                # -P: a user's own random.py or yaml.py must not be imported in MLflow's place.
                [sys.executable, "-P", "-c", _HELPER, files.path],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                text=True,
                env=_HELPER_DEFAULTS | dict(os.environ) | login,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        with suppress(BrokenPipeError):  # `close` reports a helper that died
            print(uri, file=self._helper.stdin, flush=True)

    def wait_for_run(self) -> None:
        """Until the store has made the run, or has failed to."""
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self._link.exists() and self._helper.poll() is None:
            has_failed = RETRYING.encode() in self._log.read_bytes()[self._log_start :]
            if has_failed or time.monotonic() > deadline:
                return
            time.sleep(0.02)

    def close(self, status: Status, timeout: float | None = _CLOSE_TIMEOUT_S) -> str | None:
        """Wait until everything is recorded. If it cannot be, say why."""
        try:
            self._helper.communicate(status + "\n", timeout)
            why = self._log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        except subprocess.TimeoutExpired:
            self._helper.kill()
            self._helper.wait()
            why = f"no answer in {timeout} s"
        if self._helper.returncode == 0:
            return None
        where = without_password(self._store.uri)
        return f"MLflow at {where} does not have all of this run: {why} (see {self._log})."
