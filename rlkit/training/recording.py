"""`command=train`: a whole run, from its directory to its end status."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rlkit.config.keys import as_plain_data
from rlkit.config.saved import differences, saved_config
from rlkit.errors import ConfigError, warn
from rlkit.interrupts import Interrupts
from rlkit.job import Job
from rlkit.planning.machine import Torchrun, torchrun
from rlkit.planning.text import describe_plan
from rlkit.tracking.record import Status, record_end, record_start, status_after
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.store import Store, without_password
from rlkit.tracking.sweep import SweepMember
from rlkit.tracking.tracker import Tracker

if TYPE_CHECKING:
    from rlkit.training.fitting import Trained


def shareable_config(job: Job) -> dict[str, Any]:
    """The config as it is saved and logged."""
    config = as_plain_data(replace(job.config, resume=None))
    if uri := job.config.tracking.uri:
        config["tracking"]["uri"] = without_password(uri)
    return config


def announce_plan(job: Job, quiet: bool) -> None:
    if not quiet:
        print(describe_plan(job.plan, job.config.env.id), flush=True)
    for notice in job.plan.notices:
        warn(f"Notice: {notice}")
    for warning in job.registry.warnings():
        warn(f"Warning: {warning}")


def run_training(job: Job, files: RunDir, member: SweepMember | None = None) -> "Trained":
    if launch := torchrun():
        _take_place(launch, job, member)
    bookkeeping = _Bookkeeping(job, files, member)
    with files.locked(), Interrupts() as interrupts:
        if job.config.resume is None:
            files.require_unused()
        announce_plan(job, job.config.quiet)
        try:
            if job.config.resume is None:
                bookkeeping.start()
            # Imported only now, so that torch and MLflow load side by side.
            from rlkit.training.fitting import train_job

            trained = train_job(job, files, shareable_config(job), interrupts, bookkeeping.resume)
        except BaseException as error:
            bookkeeping.end(status_after(error))
            raise
        bookkeeping.end("FINISHED")
    return trained


def _take_place(launch: Torchrun, job: Job, member: SweepMember | None) -> None:
    """Under torchrun, only the first learner returns from this."""
    if job.config.num_learners == 1:
        warn(
            f"Warning: torchrun started {launch.processes} processes, and each is training alone. "
            f"To train together, set num_learners={launch.processes}."
        )
    elif member:
        raise ConfigError("A sweep cannot run under torchrun. Start it directly.")
    elif launch.rank > 0:
        from rlkit.distributed.follower import follow

        follow(None, launch.rank, launch.processes, launch.local_rank)
        sys.exit(0)


class _Bookkeeping:
    """The run's description on disk and in MLflow."""

    def __init__(self, job: Job, files: RunDir, member: SweepMember | None) -> None:
        self._job, self._files, self._member = job, files, member
        tracking = job.config.tracking
        self._store = Store.locate(tracking.uri, files) if tracking.enabled else None
        self._tracker: Tracker | None = None
        self._started = False

    def start(self, resumption: str | None = None) -> None:
        job, files = self._job, self._files
        files.describe(shareable_config(job), job.plan.as_plain_data())
        paths = job.plan.paths
        tags = {"seed": str(job.config.seed), "device": paths.device, "learner": paths.learner}
        about = self._member.join(files, job.config.tracking.experiment) if self._member else {}
        record_start(files, tags, about, resumption)
        self._started = True
        self._tracker = Tracker(self._store, files) if self._store else None

    def resume(self, iterations: int) -> None:
        """Called once the checkpoint has loaded: a refused resume leaves the run as it was."""
        changes = differences(saved_config(self._files.path), self._job.config)
        changes.pop("tracking.uri", None)
        listed = "".join(f"; {key}: {change}" for key, change in changes.items())
        self._files.keep_results(iterations)
        self.start(without_password(f"after iteration {iterations}{listed}"))
        if not self._job.config.quiet:
            print(f"Resuming after iteration {iterations}{listed}.", flush=True)

    def end(self, status: Status) -> None:
        if not self._started:
            return
        record_end(self._files, status)
        problem = self._tracker and self._tracker.close(status)
        if not self._job.config.quiet:
            print(f"Results: {self._files.path}", flush=True)
        if problem:
            warn(f"Warning: {problem} To send the rest: rlkit command=sync runs={self._files.path}")
        elif self._store and not self._job.config.quiet:
            print(f"MLflow UI: {self._store.how_to_open(self._files)}", flush=True)
