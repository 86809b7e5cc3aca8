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

from rlkit.atomic import writing
from rlkit.tracking.record import Status
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.store import Store, without_password

RETRYING = "will try again"
"""What the helper writes to its log after a failure."""

DELETED = 3
"""The exit status of a helper that left a deleted run so."""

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
    def __init__(self, store: Store, files: RunDir, revives: bool = True) -> None:
        """Without `revives`, a run that was deleted in the store is not made again."""
        self._has_told_of_trouble = False
        self._store, self._log, self._link = store, files.tracking_log, files.mlflow_link
        uri, login = store.credentials_apart()
        with writing(self._log), self._log.open("ab") as log:
            self._log_start = log.tell()
            self._helper = subprocess.Popen(
                # -P: a user's own random.py or yaml.py must not be imported in MLflow's place.
                [sys.executable, "-P", "-c", _HELPER, files.path, *["--revive"] * revives],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                encoding="utf-8",
                env=_HELPER_DEFAULTS | dict(os.environ) | login,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        with suppress(BrokenPipeError):  # `close` reports a helper that died
            print(uri, file=self._helper.stdin, flush=True)

    @property
    def found_it_deleted(self) -> bool:
        return self._helper.returncode == DELETED

    def first_trouble(self) -> str | None:
        """What went wrong, the first time that this is asked after something has."""
        if self._has_told_of_trouble:
            return None
        why = self._news().partition(f"{RETRYING}: ")[2].partition("\n")[0]
        self._has_told_of_trouble = bool(why)
        return self._complaint("is not getting this run", why) if why else None

    def wait_for_run(self) -> None:
        """Until the store has made the run, or has failed to."""
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self._link.exists() and self._helper.poll() is None:
            if RETRYING in self._news() or time.monotonic() > deadline:
                return
            time.sleep(0.02)

    def close(self, status: Status, timeout: float | None = _CLOSE_TIMEOUT_S) -> str | None:
        """Wait until everything is recorded. If it cannot be, say why."""
        try:
            self._helper.communicate(status + "\n", timeout)
            why = self._news().strip().rpartition("\n")[2]
        except subprocess.TimeoutExpired:
            self._helper.kill()
            self._helper.wait()
            why = f"no answer in {timeout} s"
        if self._helper.returncode in (0, DELETED):
            return None
        return self._complaint("does not have all of this run", why)

    def _news(self) -> str:
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")
        return ""

    def _complaint(self, what: str, why: str) -> str:
        return (
            f"MLflow at {without_password(self._store.uri)} {what}: {why[:500]} (see {self._log})."
        )
