"""The helper process, which copies runs into MLflow with a thread for each.

Its argument is its inbox, and standard input brings the store's URI.
"""

import os
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from threading import Thread

from filelock import FileLock

from rlkit.config.secrets import without_password
from rlkit.interrupts import leave_signals_to_the_run
from rlkit.tracking.inbox import DELETED, GAVE_UP, RETRYING, Inbox, Ticket
from rlkit.tracking.record import final_status
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.store import Store

_LOOK_S, _SYNC_S, _LONGEST_PAUSE_S = 0.05, 0.5, 30


def main() -> None:
    leave_signals_to_the_run()
    store, inbox = Store(sys.stdin.buffer.readline().decode().strip()), Inbox(Path(sys.argv[1]))
    if (claim := inbox.claim()) is None:
        return
    import rlkit.tracking.mlflow_writer  # noqa: F401  (only now, since it is large and slow)

    threads: dict[Path, Thread] = {}
    while True:
        for path in inbox.tickets():
            if path not in threads:
                threads[path] = Thread(target=_serve, args=(store, Ticket(path)))
                threads[path].start()
        if not any(thread.is_alive() for thread in threads.values()) and not inbox.expects_more:
            break
        time.sleep(_LOOK_S)
    claim.release()
    os._exit(0)  # everything is committed, and unloading MLflow takes a second


def _serve(store: Store, ticket: Ticket) -> None:
    from rlkit.tracking.mlflow_writer import DeletedError

    try:
        files, revives = ticket.request()
        try:
            # The ticket of a run that was killed may still be in hand when the run is resumed.
            with FileLock(files.path / ".tracking.lock"):
                _follow(store, ticket, files, revives)
        except DeletedError:
            _report(ticket, files, DELETED)
        except Exception:
            _report(ticket, files, GAVE_UP)
            with suppress(OSError):  # an earlier ticket of this run may have taken it away
                files.unsent.touch()
            return
        files.unsent.unlink(missing_ok=True)
    finally:
        ticket.remove()


def _follow(store: Store, ticket: Ticket, files: RunDir, revives: bool) -> None:
    from rlkit.tracking.mlflow_writer import Writer

    writer, pause = Writer(store, files, revives), 0.0
    while _stays_open(ticket, pause):
        try:
            for progress in writer.sync():
                ticket.report(progress)
                if not ticket.is_open:  # the status goes ahead of the backlog
                    break
            pause = _SYNC_S
        except Exception:
            _report(ticket, files, RETRYING)
            pause = min(2 * pause + _SYNC_S, _LONGEST_PAUSE_S)
    for progress in writer.sync(final_status(files, ticket.status or "KILLED")):
        ticket.report(progress)


def _stays_open(ticket: Ticket, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while (is_open := ticket.is_open) and time.monotonic() < deadline:
        time.sleep(_LOOK_S)
    return is_open


def _report(ticket: Ticket, files: RunDir, setback: str) -> None:
    """Tell the run of the exception that is being handled, and log it for the user."""
    reason = without_password(traceback.format_exc(limit=0, chain=False))
    with suppress(OSError), files.tracking_log.open("a", encoding="utf-8") as log:
        print(f"{time.ctime()}, {setback}: {reason}", file=log)
    ticket.report_setback(setback, reason.partition("\n")[0])
