"""The process that a job runs in: the last job's while that is as good as new, and else its own."""

import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, partial
from subprocess import Popen
from threading import Lock, Thread
from typing import Any

import cloudpickle
import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import configure_log

from rlkit.errors import TrainingError
from rlkit.interrupts import Interrupts
from rlkit.messages import logger
from rlkit.processes import parents_socket, prepare_for_commands, start_connected
from rlkit.sweeps.leftovers import Leftovers

SAVING_S = 20
"""How long a job that has been told to stop may take to save."""

_SWEEP_PROCESS, _LOOK_S = "RLKIT_SWEEP_PROCESS", 0.1
_JOB = Lock()

Job = Callable[[], float | None]


class Host:
    """Runs jobs one after another, each as if it were this process's first."""

    def __init__(self) -> None:
        prepare_for_commands()  # a launcher's worker has not been through `main`
        self._leftovers, self._is_spoilt = Leftovers(), False
        self._resolvers = Singleton.get_state()["omegaconf_resolvers"]
        self._sweep = int(os.environ.get(_SWEEP_PROCESS, os.getpid()))
        if self._sweep != os.getpid():  # left alone, a worker would train on after `kill -9`
            _end_after(partial(_wait_for_the_end_of, self._sweep))

    def run(self, job: Job) -> float | None:
        with _JOB:
            if not _is_alive(self._sweep):  # the job was waiting in the worker's queue
                os._exit(1)
            if not self._is_spoilt and (why := self._leftovers.remove()):
                self._is_spoilt = True
                logger.info(f"each job now starts a new process, which takes seconds: {why}.")
            if self._is_spoilt:
                return self._run_apart(job)
            with self._leftovers.of_a_job():
                return job()

    def _run_apart(self, job: Job) -> float | None:
        of_hydra = Singleton.get_state() | {"omegaconf_resolvers": self._resolvers}
        request = pickle.dumps((sys.path, sys.argv, cloudpickle.dumps((of_hydra, job))))
        process, line = start_connected("-c", f"import {__name__} as m; m.serve()", handles=())
        with line, Interrupts():
            try:
                answer = _ask(process, line, request)
            except KeyboardInterrupt:
                line.shutdown(socket.SHUT_WR)
                raise
            finally:
                status = process.wait()
        if not answer:
            logger.error(
                why := f"The process of job {HydraConfig.get().job.num} ended with {status}."
            )
            raise TrainingError(why)
        if isinstance(outcome := pickle.loads(answer), BaseException):
            raise outcome
        return outcome


host = cache(Host)
"""Return this process's."""


def _ask(process: "Popen[bytes]", line: socket.socket, request: bytes) -> bytes:
    """Return nothing if the process ends with no answer."""
    with suppress(OSError):
        line.sendall(request)
        line.settimeout(_LOOK_S)  # on Windows, one long wait would hold up Ctrl-C
        while True:
            has_ended = process.poll() is not None  # its children may keep the line open
            with nullcontext() if has_ended else suppress(TimeoutError):
                return line.recv(1 << 16)
    return b""


def serve() -> None:
    """Be the process of one job, which stops when its parent hangs up."""
    prepare_for_commands()
    line = parents_socket()
    sys.path[:], sys.argv[:], request = pickle.load(line.makefile("rb"))
    of_hydra, job = pickle.loads(request)
    Singleton.set_state(of_hydra)
    hydra: Any = HydraConfig.get()
    configure_log(hydra.job_logging, hydra.verbose)
    with _JOB:
        _end_after(partial(line.recv, 1))
        try:
            outcome: object = job()
        except BaseException as error:
            outcome = error
        with suppress(OSError):
            line.sendall(pickle.dumps(outcome))


def adopt_workers() -> None:
    """Have the workers that this process starts from now on end with it."""
    os.environ[_SWEEP_PROCESS] = str(os.getpid())


def _end_after(wait: Callable[[], object]) -> None:
    """Once `wait` is over, interrupt any job, so that it saves, and end this process."""

    def end() -> None:
        with suppress(OSError):
            wait()
        if not _JOB.acquire(timeout=_LOOK_S):
            signal.raise_signal(signal.SIGTERM)
            _JOB.acquire(timeout=SAVING_S)
        os._exit(1)

    Thread(target=end, daemon=True).start()


def _wait_for_the_end_of(process: int) -> None:
    while _is_alive(process):
        time.sleep(_LOOK_S)


def _is_alive(process: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    return False
