"""run.json: what is known about a run apart from its config and its metrics."""

import platform
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Literal

from rlkit.atomic import DiskError
from rlkit.tracking.run_dir import RunDir, read_json, write_json
from rlkit.version import __version__

Status = Literal["FINISHED", "FAILED", "KILLED"]


def status_after(error: BaseException) -> Status:
    return "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"


def record_start(
    files: RunDir, tags: dict[str, str], about: dict[str, Any], resumption: str | None = None
) -> None:
    versions = {name: version(name) for name in ("torch", "gymnasium", "numpy", "numba")}
    versions |= {"rlkit": __version__, "python": platform.python_version()}
    record = read_json(files.record) if resumption else {}
    record.setdefault("started_ms", _now_ms())
    known = record.setdefault("tags", {})
    known |= tags | {f"version.{name}": number for name, number in versions.items()}
    if resumption:  # as a tag, because MLflow refuses a new value for a param
        known[f"resume.{1 + sum(tag.startswith('resume.') for tag in known)}"] = resumption
    record.pop("ended_ms", None)
    write_json(files.record, about | record | {"status": "RUNNING"})


def add_tags(files: RunDir, tags: dict[str, str]) -> None:
    record = read_json(files.record)
    write_json(files.record, record | {"tags": record.get("tags", {}) | tags})


def record_end(files: RunDir, status: Status) -> None:
    with suppress(DiskError):  # which may be the very reason for the end
        write_json(
            files.record, read_json(files.record) | {"status": status, "ended_ms": _now_ms()}
        )


def final_status(files: RunDir) -> Status:
    """For a run whose process is gone. If it still says RUNNING, it was killed outright."""
    status = read_json(files.record).get("status", "RUNNING")
    return "KILLED" if status == "RUNNING" else status


def end_time_ms(files: RunDir) -> int:
    """Where that was not recorded, it is when the run last wrote anything."""
    written = (path.stat().st_mtime for path in (files.record, files.results) if path.exists())
    return read_json(files.record).get("ended_ms") or int(1000 * max(written))


def _now_ms() -> int:
    return int(1000 * time.time())
