"""How runs hand themselves to the tracking helper: through files, which work on every system.

A lock stands for a living process, since the system releases it however that process ends.
"""

import platform
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import get_args
from uuid import uuid4
from zlib import crc32

from filelock import BaseFileLock, FileLock, Timeout

from rlkit.atomic import DiskError
from rlkit.tracking.record import Status
from rlkit.tracking.run_dir import RunDir, is_held, path_to, read_json, write_json

RETRYING, GAVE_UP, DELETED = "will try again", "gave up", "it was deleted in the store"
"""The setbacks that the helper can report."""

_REQUEST = "request.json"


class Ticket:
    """One run's request to be followed. The helper removes it when it has done all that it can."""

    def __init__(self, path: Path) -> None:
        self.path, self._progress = path, path / "progress"
        self._setbacks = path.with_suffix(".json")  # beside the ticket, which it has to outlive
        self._lock = FileLock(path / "open.lock", thread_local=False)

    def open(self, files: RunDir, revives: bool) -> None:
        self.path.mkdir(parents=True)
        self._lock.acquire()
        run = path_to(files.path, self.path)
        write_json(self.path / _REQUEST, {"run": run, "revives": revives})

    def close(self, status: Status) -> None:
        with suppress(OSError):  # an empty file, since the run may be ending on a full disk
            (self.path / status).touch()
        self._lock.release()

    def request(self) -> tuple[RunDir, bool]:
        request = read_json(self.path / _REQUEST)
        return RunDir(self.path / request["run"]), request["revives"]

    @property
    def is_open(self) -> bool:
        return is_held(Path(self._lock.lock_file))

    @property
    def is_done(self) -> bool:
        return not (self.path / _REQUEST).exists()

    @property
    def status(self) -> Status | None:
        return next((name for name in get_args(Status) if (self.path / name).exists()), None)

    @property
    def progress(self) -> str:
        with suppress(OSError):
            return self._progress.read_text("utf-8")
        return ""

    def report(self, progress: str) -> None:
        with suppress(OSError):
            self._progress.write_text(progress, "utf-8")

    @property
    def setbacks(self) -> dict[str, str]:
        """The first reason for each kind of setback that the helper has reported."""
        return read_json(self._setbacks)

    def report_setback(self, kind: str, reason: str) -> None:
        with suppress(DiskError):
            write_json(self._setbacks, {kind: reason} | self.setbacks)

    def forget_setbacks(self) -> None:
        self._setbacks.unlink(missing_ok=True)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


class Inbox:
    """The tickets of one helper, which serves one store for one directory on one machine."""

    def __init__(self, path: Path) -> None:
        self.path, self._helper_lock = path, path / "helper.lock"

    @classmethod
    def of(cls, owner: RunDir, store: str) -> "Inbox":
        return cls(owner.path / ".tracking" / f"{crc32(f'{platform.node()} {store}'.encode()):x}")

    @classmethod
    def all_of(cls, owner: RunDir) -> list["Inbox"]:
        return [cls(path) for path in owner.path.glob(".tracking/*")]

    def new_ticket(self) -> Ticket:
        return Ticket(self.path / uuid4().hex)

    def tickets(self) -> list[Path]:
        with suppress(OSError):  # one was removed while they were being listed
            return [request.parent for request in self.path.glob(f"*/{_REQUEST}")]
        return []

    @property
    def has_a_helper(self) -> bool:
        return is_held(self._helper_lock)

    @property
    def expects_more(self) -> bool:
        return is_attended(RunDir(self.path.parents[1]))

    def claim(self) -> BaseFileLock | None:
        """Take the lock that makes this process the helper, unless another has it."""
        lock = FileLock(self._helper_lock)
        try:
            lock.acquire(timeout=0.5)  # someone may only be looking
        except Timeout:
            return None
        return lock


@contextmanager
def attending(owner: RunDir) -> Iterator[None]:
    """Mark a command as working in this directory, so that the helper waits for its next run."""
    with ExitStack() as stack:
        with suppress(Timeout, OSError):
            stack.enter_context(FileLock(owner.path / ".command.lock", timeout=0.5))
        yield


def is_attended(owner: RunDir) -> bool:
    return is_held(owner.path / ".command.lock")
