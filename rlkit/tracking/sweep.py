"""A sweep's directory is recorded like a run's, and is the parent of its jobs in MLflow."""

import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread
from time import monotonic
from typing import Any

from filelock import FileLock

from rlkit.config.command_line import command_line
from rlkit.config.schema import TrackingConfig
from rlkit.config.secrets import argument_without_secrets, has_hidden_secret
from rlkit.config.signatures import fingerprint
from rlkit.errors import ConfigError, RlkitError
from rlkit.messages import logger
from rlkit.planning.machine import Seat
from rlkit.tracking.abandoned import send, settle, store_of
from rlkit.tracking.inbox import Inbox, is_attended
from rlkit.tracking.record import final_status, is_running, record_end, record_start, status_after
from rlkit.tracking.run_dir import RunDir, path_to, read_json
from rlkit.tracking.store import Store
from rlkit.tracking.sweep_command import SweepCommand, key_of
from rlkit.tracking.tracker import Tracker, wait_for_backlog

_LOOK_S = 3


@dataclass(frozen=True)
class SweepMember:
    """One run's place in a sweep."""

    sweep: RunDir
    command: SweepCommand
    number: int
    arguments: tuple[str, ...]
    runs: list[RunDir] = field(default_factory=list)
    """Those that this job has joined to the sweep."""
    seat: Seat | None = None
    names_its_record: bool = False
    """Whether `data.record` is an interpolation, or varies, and so may be this job's alone."""

    @property
    def name(self) -> str:
        """The job's values of the keys that vary."""
        own = [_shown(item) for item in self.arguments if key_of(item) in self.command.varying]
        name = " ".join(own).replace("\\", "")  # Hydra escapes the colon of module:Class
        return name or f"job {self.number}"

    @property
    def params(self) -> dict[str, str]:
        return _params(self.arguments)

    @property
    def is_elsewhere(self) -> bool:
        return self.command.host not in (None, platform.node())

    @property
    def leaves_tracking_to_the_sweep(self) -> bool:
        """Whether the sweep's process will wait for MLflow, so that the next job can begin."""
        is_scheduled = "SUBMITIT_EXECUTOR" in os.environ  # and its helper is killed with it
        return not (self.is_elsewhere or is_scheduled) and is_attended(self.sweep)

    def is_named_apart(self, params: dict[str, str]) -> bool:
        """Return whether a run with these `params` had another value of a key that varies."""
        then = shown_params(params)
        return any(then.get(k, x) != x for k, x in self.params.items() if k in self.command.varying)

    def join(self, files: RunDir, experiment: str) -> dict[str, Any]:
        """Return what the job's own record should say of the sweep.

        The first job that trains starts the sweep's record, so a sweep of plans has none.
        """
        command, sweep = self.command, self.sweep
        with FileLock(sweep.path / ".join.lock"):
            if not is_running(sweep):
                about = {
                    "experiment": experiment,
                    "run_name": f"sweep {' '.join(command.varying) or sweep.path.name}",
                    "params": _params([*command.arguments, *command.varying.values()]),
                }
                again = " ".join(command.arguments) if sweep.record.exists() else None
                record_start(sweep, {}, about, again)
        self.runs.append(files)
        where = path_to(sweep.path, files.path)
        return {"run_name": self.name, "sweep": where, "params": self.params}

    def record_refusal(self, files: RunDir, tracking: TrackingConfig, why: str) -> None:
        """Mark a job as failed although it never got as far as a plan."""
        about = {"experiment": tracking.experiment}
        files.path.mkdir(parents=True, exist_ok=True)
        record_start(files, {"error": why}, about | self.join(files, tracking.experiment))
        record_end(files, "FAILED")
        if tracking.enabled and may_write(store_of(files, tracking.uri), self):
            _send(files, self.sweep, tracking.uri)
        elif tracking.enabled:
            files.unsent.touch()


def may_write(store: Store, member: SweepMember | None) -> bool:
    """Return whether this process may write to the store. SQLite is for one machine alone."""
    is_elsewhere = member is not None and member.is_elsewhere
    return not (store.sqlite_file and (is_elsewhere or "SLURM_ARRAY_TASK_ID" in os.environ))


def end_sweep(files: RunDir, uri: str | None, error: BaseException | None) -> None:
    record_end(files, status := "FINISHED" if error is None else status_after(error))
    if status != "FINISHED":
        logger.info(f"To go on with the sweep: {command_line(resume=files.path)}")
    wait_for_jobs(files, 1)  # an interrupted launcher has only just killed them
    for inbox in Inbox.all_of(files):
        wait_for_backlog(inbox, 0, print)
    settle(jobs := jobs_of(files), files, uri)
    if files.mlflow_link.exists():
        _send(files, files, uri)
    killed = [job for job in jobs if read_json(job.record).get("status") == "KILLED"]
    if killed and status == "FINISHED":
        names = ", ".join(str(job.path.relative_to(files.path)) for job in killed)
        logger.info(f"these runs are of an earlier command, and are unfinished: {names}.")
    print(f"To compare the runs: {command_line(command='report', runs=files.path)}", flush=True)


def wait_for_jobs(files: RunDir, seconds: float) -> None:
    """Give the jobs that are running now this long to end."""
    deadline = monotonic() + seconds
    for job in filter(is_running, jobs_of(files)):
        with suppress(ConfigError), job.locked(wait_s=max(0, deadline - monotonic())):
            pass


def jobs_of(sweep: RunDir) -> list[RunDir]:
    """Return every directory that a job has written in."""
    found = []
    for directory, below, names in os.walk(sweep.path):
        below[:] = sorted(name for name in below if not name.startswith("."))
        if directory != str(sweep.path) and {"run.json", "plan.json"} & set(names):
            found.append(RunDir(directory))
            below.clear()
    return found


def shown_params(params: dict[str, str]) -> dict[str, str]:
    """Hide the secrets in a job's params, which a run from an earlier release may still have."""
    return _params(f"{key}={value}" for key, value in params.items())


def _params(arguments: Iterable[str]) -> dict[str, str]:
    return {key_of(item): _shown(item).partition("=")[2] for item in arguments}


def _shown(argument: str) -> str:
    """Hide an argument's secret, but let jobs that differ in it be told apart."""
    if has_hidden_secret(argument) or (shown := argument_without_secrets(argument)) == argument:
        return argument
    return f"{shown}#{fingerprint(argument.lstrip('+'))[:6]}"


def _send(files: RunDir, sweep: RunDir, uri: str | None) -> None:
    if problem := send(files, sweep, uri, print)[1]:
        logger.warning(problem)


def record_path(asked: str, files: RunDir, member: SweepMember | None) -> Path:
    """Return where `data.record` goes. A name that a sweep's runs share is in each one's folder."""
    if member is not None:
        command = member.command
        has_several_runs = command.has_population or (command.search or {}).get("seeds")
        if has_several_runs or not member.names_its_record:
            return files.path / Path(asked).name
    return Path(asked).absolute()


@contextmanager
def relaying(sweep: RunDir, uri: str | None) -> Iterator[None]:
    """Track the jobs on other machines, which leave an SQLite store alone, during the block."""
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
