"""The training process's end of MLflow tracking.

A helper process follows the run directory and does all the talking to MLflow. Its seconds of
start-up pass while torch loads, a slow store cannot hold up training, and when this process is
killed outright the helper is still there to say so. A sweep's jobs share one on each machine.
"""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from rlkit.atomic import writing
from rlkit.config.secrets import without_password
from rlkit.processes import start_python
from rlkit.tracking.inbox import DELETED, GAVE_UP, RETRYING, Inbox, Ticket
from rlkit.tracking.record import Status
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.store import Store, trust_store_of

MODULE_PATH = "RLKIT_MODULE_PATH"
"""An environment variable with the run's `sys.path`, on which a logged model's code is found."""
_STALL_S = 120
"""How long to wait for a helper that gets nowhere. One that moves is never cut off."""
_LONGEST_BACKLOG = 8
"""Of runs that have ended. Each has a thread, and they take turns to write."""
_FIRST_WORD_S, _NEXT_WORD_S, _CHECK_S, _MOST_STARTS = 0.5, 1.5, 0.25, 5
# A short run waits for the helper, which would spend a second collecting garbage while it imports.
_HELPER = (
    "import gc; gc.set_threshold(200_000); import rlkit.tracking.helper as h; h.main(); gc.freeze()"
)
_HELPER_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # a project's uv.lock would replace a model's requirements
    # By default one call to a server that is down takes minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


class Tracker:
    """Has the helper process copy one run into one store.

    Args:
        owner: The directory whose runs share a helper. By default the run has its own.
        revives: Whether a run that was deleted in the store is made again.
        say: Is told what is being waited for.
    """

    def __init__(
        self,
        store: Store,
        files: RunDir,
        owner: RunDir | None = None,
        revives: bool = True,
        say: Callable[[str], object] = lambda line: None,
    ) -> None:
        self.store, self._files, self._say = store, files, say
        self._inbox = Inbox.of(owner or files, without_password(store.uri))
        self._ticket = self._inbox.new_ticket()
        self._helper: subprocess.Popen[str] | None = None
        """The latest that this run started."""
        self._starts, self._checked_at, self._has_told_of_trouble = 0, -math.inf, False
        self.found_it_deleted = False
        """Whether the run had been deleted in the store. It is known once this is closed."""
        with writing(files.tracking_log):
            files.tracking_log.touch()
            trust_store_of(files, store.uri)
            files.unsent.touch()
            self._ticket.open(files, revives)
        self._keep_a_helper()

    def first_trouble(self) -> str | None:
        """Return what went wrong, the first time that this is asked after something has."""
        self._keep_a_helper()
        why = None if self._has_told_of_trouble else self._ticket.setbacks.get(RETRYING)
        self._has_told_of_trouble |= bool(why)
        return why and self._complaint("is not getting this run", why)

    def wait_for_run(self) -> None:
        """Until the store has made the run, or has failed to."""
        link, ticket = self._files.mlflow_link, self._ticket
        self._wait(lambda: link.exists() or ticket.is_done or RETRYING in ticket.setbacks)

    def close(self, status: Status) -> str | None:
        """Wait until everything is recorded. If it cannot be, say why."""
        self._ticket.close(status)
        why = self._wait(lambda: self._ticket.is_done) or self._ticket.setbacks.get(GAVE_UP)
        self.found_it_deleted = DELETED in self._ticket.setbacks
        self._ticket.forget_setbacks()
        if self._helper is not None and not self._inbox.expects_more:
            with suppress(subprocess.TimeoutExpired):
                self._helper.wait(_CHECK_S)
        if why is None:
            return None
        self._files.unsent.unlink(missing_ok=True)  # the user is told, and it is theirs to retry
        return self._complaint("does not have all of this run", why)

    def leave(self, status: Status) -> None:
        """Close without waiting for this run, but only for a helper that is far behind."""
        self._ticket.close(status)
        self._wait(lambda: self._inbox.has_a_helper or self._ticket.is_done)
        wait_for_backlog(self._inbox, _LONGEST_BACKLOG, self._say)

    def _wait(self, is_over: Callable[[], bool]) -> str | None:
        """Return why the wait was given up, if it was."""
        for has_stalled in _waiting(lambda: [self._ticket], self._say):
            if is_over():
                break
            if not self._keep_a_helper():
                return "its helper process cannot start, or keeps dying"
            if has_stalled:
                if self._helper is not None:
                    self._helper.kill()
                return f"no answer in {_STALL_S} s"
        return None

    def _keep_a_helper(self) -> bool:
        """False if there is none to be had. A shared one can die with the job that started it."""
        if time.monotonic() < self._checked_at + _CHECK_S:
            return True
        self._checked_at = time.monotonic()
        exit_status = self._helper.poll() if self._helper else 0
        if exit_status is None or self._inbox.has_a_helper or self._ticket.is_done:
            return True
        if exit_status > 0 or self._starts >= _MOST_STARTS:
            return False
        self._starts += exit_status < 0
        self._start_helper()
        return True

    def _start_helper(self) -> None:
        uri, login = self.store.credentials_apart()
        modules = os.pathsep.join(str(Path(place).absolute()) for place in sys.path)
        with writing(self._files.tracking_log), self._files.tracking_log.open("ab") as log:
            self._helper = start_python(
                *("-c", _HELPER, self._inbox.path),
                is_detached=True,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                encoding="utf-8",
                env=_HELPER_DEFAULTS | dict(os.environ) | login | {MODULE_PATH: modules},
            )
        assert self._helper.stdin is not None
        with suppress(OSError), self._helper.stdin as pipe:
            print(uri, file=pipe)

    def _complaint(self, what: str, why: str) -> str:
        store, log = without_password(self.store.uri), self._files.tracking_log
        return f"MLflow at {store} {what}: {why[:500]} (see {log})."


def wait_for_backlog(inbox: Inbox, longest: int, say: Callable[[str], object]) -> None:
    """Wait until the helper has no more than so many runs in hand that have ended."""

    def ended() -> list[Ticket]:
        return [ticket for ticket in map(Ticket, sorted(inbox.tickets())) if ticket.status]

    for has_stalled in _waiting(ended, say):
        if len(ended()) <= longest or has_stalled or not inbox.has_a_helper:
            return


def _waiting(tickets: Callable[[], list[Ticket]], say: Callable[[str], object]) -> Iterator[bool]:
    """Yield, every moment, whether these have been stuck for too long."""
    progress, moved_at = ["starting"], time.monotonic()
    next_word_at = moved_at + _FIRST_WORD_S
    while True:
        yield time.monotonic() - moved_at > _STALL_S
        time.sleep(0.02)
        now, latest = time.monotonic(), [x for each in tickets() if (x := each.progress)]
        if latest and latest != progress:
            progress, moved_at = latest, now
        if now >= next_word_at:
            say(f"Waiting for MLflow: {progress[0]}.")
            next_word_at = now + _NEXT_WORD_S
