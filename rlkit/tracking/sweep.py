"""A sweep's directory is recorded like a run's, and is the parent of its jobs in MLflow."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from time import monotonic

from filelock import FileLock

from rlkit.config.command_line import command_line
from rlkit.config.saved import NOT_OF_TRAINING, differences, saved_config
from rlkit.config.schema import Config, TrackingConfig
from rlkit.errors import ConfigError, warn
from rlkit.tracking.record import Status, record_end, record_start, status_after
from rlkit.tracking.run_dir import RunDir, read_json
from rlkit.tracking.store import Store, without_password
from rlkit.tracking.tracker import Tracker


@dataclass(frozen=True)
class SweepMember:
    sweep: RunDir
    name: str
    """The job's values of the keys that vary."""
    varying: tuple[str, ...]

    def directory_for(self, config: Config, offered: Path) -> Path:
        """Where this job ran before, or else a free place.

        Hydra numbers a sweep's jobs, so one more value of a key gives most of them another's.
        """

        def is_this_job(files: RunDir) -> bool:
            changes = differences(saved_config(files.path), config)
            return all(
                key.startswith(NOT_OF_TRAINING) and key not in self.varying for key in changes
            )

        for files in (RunDir(offered), *_jobs(self.sweep)):
            with suppress(ConfigError):  # it has no config
                if is_this_job(files):
                    return files.path
        others = (offered.with_name(f"{offered.name}-{number}") for number in count(2))
        return next(path for path in chain([offered], others) if not RunDir(path).config.exists())

    def join(self, files: RunDir, experiment: str) -> dict[str, str]:
        """Return what the job's own record should say of the sweep.

        The first job that trains starts the sweep's record, so a sweep of plans has none.
        """
        with FileLock(self.sweep.path / ".join.lock"):
            if not _is_running(self.sweep):
                described = read_json(self.sweep.sweep)
                about = {
                    "experiment": experiment,
                    "run_name": f"sweep {' '.join(described['varying']) or self.sweep.path.name}",
                    "params": _params([*described["arguments"], *described["varying"].values()]),
                }
                record_start(self.sweep, {}, about)
        return {"run_name": self.name, "sweep": os.path.relpath(self.sweep.path, files.path)}

    def record_refusal(
        self, files: RunDir, tracking: TrackingConfig, arguments: Sequence[str], why: str
    ) -> None:
        """Mark a job as failed although it never got as far as a plan."""
        about = {"experiment": tracking.experiment, "params": _params(arguments)}
        record_start(files, {"error": why}, about | self.join(files, tracking.experiment))
        _finish(files, "FAILED", tracking.uri, tracking.enabled)


def end_sweep(files: RunDir, uri: str | None, error: BaseException | None) -> None:
    if _is_running(files):
        status = "FINISHED" if error is None else status_after(error)
        # An interrupted launcher kills its jobs' processes, tracking helpers and all.
        for job in filter(_is_running, _jobs(files)):
            _finish(job, "KILLED", uri, job.tracking_log.exists())
        _finish(files, status, uri, files.mlflow_link.exists())
        print(f"To compare the runs: {command_line(command='report', runs=files.path)}", flush=True)


def wait_for_jobs(files: RunDir, seconds: float) -> None:
    """Give the jobs that are running now this long to end."""
    deadline = monotonic() + seconds
    for job in _jobs(files):
        with suppress(ConfigError), job.locked(wait_s=max(0, deadline - monotonic())):
            pass


def _jobs(files: RunDir) -> list[RunDir]:
    return [RunDir(record.parent) for record in files.path.glob(f"*/**/{files.record.name}")]


def _is_running(files: RunDir) -> bool:
    return read_json(files.record).get("status") == "RUNNING"


def _params(arguments: Iterable[str]) -> dict[str, str]:
    pairs = (without_password(argument).partition("=") for argument in arguments)
    return {key.lstrip("+~"): value for key, _, value in pairs}


def _finish(files: RunDir, status: Status, uri: str | None, is_tracked: bool) -> None:
    record_end(files, status)
    if is_tracked and (problem := Tracker(Store.locate(uri, files), files).close(status)):
        warn(f"Warning: {problem}")
