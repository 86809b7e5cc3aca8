"""An env worker: `python -m rlkit.envs.vector.worker CONNECTION SHARED_FILE PARENT`.

It is sent its assignment, and then an empty message for each step. It answers with an empty
message, unless it has an error or news of its infos. Everything else is in shared memory. A
message that is not empty is a `Call`, and gets a list of answers or an error.
"""

import ctypes
import os
import pickle
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, NamedTuple

from rlkit.errors import RlkitError

if TYPE_CHECKING:
    from rlkit.envs.info import EnvInfo
    from rlkit.envs.vector.calls import Call

_PR_SET_PDEATHSIG = 1
_LINGER_S = 0.002


class Assignment(NamedTuple):
    make: Callable[[int], Any]
    info: "EnvInfo"
    all_copies: int
    first_copy: int
    seeds: list[int]
    keep_infos: bool
    calls: "list[Call]"


def _linger(incoming: "select.poll") -> None:
    """Stay awake for the next step, giving way to other work: an idle core is slow to wake."""
    until = time.monotonic() + _LINGER_S
    while not incoming.poll(0) and time.monotonic() < until:
        os.sched_yield()


def _serve(connection: Connection, shared_file: int) -> None:
    sys.path[:] = connection.recv()  # before anything of the user's is unpickled
    import cloudpickle

    from rlkit.envs.vector.shared_memory import map_shared_file
    from rlkit.envs.vector.sync import SyncVecEnv
    from rlkit.seeding import seed_globals

    job: Assignment = connection.recv()
    own = slice(job.first_copy, job.first_copy + len(job.seeds))
    arrays = map_shared_file(shared_file, job.info, job.all_copies)
    shared = {name: array[own] for name, array in arrays.items()}
    seed_globals(job.seeds[0])
    parts = job.make, job.seeds, job.info, job.keep_infos, job.first_copy, job.calls
    with closing(SyncVecEnv(*parts)) as envs:
        shared["obs"][:] = envs.obs
        envs.obs = shared["obs"]
        answer, incoming = b"", select.poll()
        incoming.register(connection, select.POLLIN)
        while True:
            try:
                connection.send_bytes(answer)
                _linger(incoming)
                message = connection.recv_bytes()
            except (EOFError, ConnectionError):
                return
            if message:
                try:
                    answer = cloudpickle.dumps(envs.call(pickle.loads(message)))
                except Exception as error:
                    answer = _report(error)
                continue
            copies = shared["acting"].nonzero()[0]
            result = envs.step(copies, shared["action"][copies])
            for name in ("reward", "terminated", "truncated"):
                shared[name][copies] = getattr(result, name)
            for copy, final in result.final_obs.items():
                shared["final_obs"][copy] = final
            if result.reported is not None:
                shared["reported"][copies] = result.reported
            news = result.final_info, result.info_names
            answer = cloudpickle.dumps(news) if any(news) else b""


def _report(error: Exception) -> bytes:
    return pickle.dumps(error if isinstance(error, RlkitError) else traceback.format_exc())


def die_with_parent(parent: int) -> None:
    """Even from inside an env that hangs."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit()


def main() -> None:
    descriptor, shared_file, parent = map(int, sys.argv[1:])
    die_with_parent(parent)
    # Schedulers signal every process of a job. The parent decides when its workers stop.
    signal.signal(signal.SIGTERM, lambda *_: None)
    connection = Connection(descriptor)
    try:
        _serve(connection, shared_file)
    except Exception as error:
        with suppress(ConnectionError):
            connection.send_bytes(_report(error))


if __name__ == "__main__":
    main()
