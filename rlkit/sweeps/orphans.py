"""Ends joblib's workers with their sweep. Left alone, they would train on after `kill -9`."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Lock, Thread

import psutil

SAVING_S = 20
"""How long a job that has been told to stop may take to save."""

_SWEEP_PROCESS, _LOOK_S = "RLKIT_SWEEP_PROCESS", 0.25
_JOB = Lock()


def adopt_workers() -> None:
    """Have the workers that this process starts from now on end with it."""
    os.environ[_SWEEP_PROCESS] = str(os.getpid())


@contextmanager
def ending_with_the_sweep() -> Iterator[None]:
    """Around a job, which is interrupted, and so saves, once its sweep's process is gone."""
    if (sweep := int(os.environ.get(_SWEEP_PROCESS, os.getpid()))) == os.getpid():
        yield
        return
    with _JOB:
        if not _is_alive(sweep):  # the job was waiting in the worker's queue
            os._exit(1)
        _watch(sweep)
        yield


@cache
def _watch(sweep: int) -> None:
    def outlive() -> None:
        while _is_alive(sweep):
            time.sleep(_LOOK_S)
        if _JOB.locked():
            signal.raise_signal(signal.SIGTERM)
        _JOB.acquire(timeout=SAVING_S)
        os._exit(1)  # nobody is left to tell the worker that there are no more jobs

    Thread(target=outlive, daemon=True).start()


def _is_alive(process: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    return False
