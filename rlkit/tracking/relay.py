"""Tracks the jobs that a sweep runs on other machines, which leave an SQLite store alone.

SQLite is safe only among the processes of one machine, so the sweep's own writes for all of them.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from rlkit.errors import RlkitError
from rlkit.messages import logger
from rlkit.tracking.abandoned import store_of
from rlkit.tracking.record import final_status, is_running
from rlkit.tracking.run_dir import RunDir, read_json
from rlkit.tracking.sweep import jobs_of
from rlkit.tracking.tracker import Tracker

_LOOK_S = 3


@contextmanager
def relaying(sweep: RunDir, uri: str | None) -> Iterator[None]:
    """Follow those jobs while the block runs. Whatever is left over is settled later."""
    trackers: dict[str, tuple[RunDir, Tracker]] = {}

    def look(is_last: bool) -> None:
        for job in jobs_of(sweep):
            is_waiting = job.unsent.exists() and str(job.path) not in trackers
            if is_waiting and read_json(job.record).get("host") != platform.node():
                with suppress(RlkitError):  # the end of the sweep will say what is wrong
                    if (store := store_of(job, uri)).sqlite_file:
                        trackers[str(job.path)] = job, Tracker(store, job, sweep)
        for name, (job, tracker) in list(trackers.items()):
            if is_last or not is_running(job):
                del trackers[name]
                if problem := tracker.close(final_status(job)):
                    logger.warning(problem)

    def follow() -> None:
        while not ended.wait(_LOOK_S):
            look(is_last=False)
        look(is_last=True)

    ended, thread = Event(), Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
