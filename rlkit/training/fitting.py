"""Builds a job, runs the loop, and saves what it learned however it ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlkit.atomic import DiskError
from rlkit.checkpoints.format import with_header
from rlkit.checkpoints.manager import CheckpointManager, newest_checkpoint
from rlkit.config.keys import DEFAULTS
from rlkit.data.batch import Batch
from rlkit.data.layout import batch_layout
from rlkit.errors import did_you_mean, warn
from rlkit.inference.policy import Policy
from rlkit.interrupts import Interrupts
from rlkit.job import Job
from rlkit.kernels.jit import on_first_compilation
from rlkit.planning.learning import LearningPlan
from rlkit.plugins.callbacks import implementing
from rlkit.sampling.sampler import Sample
from rlkit.tracking.console import progress_display
from rlkit.tracking.record import Status, status_after
from rlkit.tracking.run_dir import RunDir, write_json
from rlkit.training.building import build_trainer
from rlkit.training.loop import run_loop
from rlkit.training.trainer import Trainer

# Float32 rounding stays well below this, even summed over many action dimensions.
_LOGP_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Trained:
    policies: dict[str, Policy]
    checkpoint: Path
    stop_reason: str
    objective: float | None


def train_job(
    job: Job,
    files: RunDir,
    config: dict[str, Any],
    interrupts: Interrupts,
    on_resumed: Callable[[int], None],
) -> Trained:
    saved = newest_checkpoint(files, set_aside=True) if job.config.resume else None
    latest: dict[str, float] = {}
    done = saved["progress"]["iterations"] if saved else 0
    with build_trainer(job, files.path, done) as trainer, _callbacks_running(trainer):
        if saved:
            trainer.load_state_dict(saved)
        if job.config.resume:
            on_resumed(done)

        def content(with_buffers: bool) -> dict[str, Any]:
            state = trainer.state_dict(with_buffers)
            return with_header(state, config, job.env, job.algorithm.policy)

        content(False)  # a plugin whose state cannot be saved should fail now, not in an hour
        checkpoints = CheckpointManager(files, job.config.checkpoints, content, saved)
        saved = None  # it may hold a whole replay buffer
        try:
            with _reporting(job, files, latest) as report:
                reason = run_loop(trainer, report, checkpoints, interrupts)
        except BaseException:
            with interrupts.deferred():
                _rescue(checkpoints, files)
            raise
        with interrupts.deferred():
            checkpoint = checkpoints.save()
    progress = trainer.progress
    if not job.config.quiet:
        print(f"Reached {reason} at step {progress.timesteps:,}, after {progress.seconds:.1f} s.")
    if latest and (name := job.config.objective) not in latest and name != DEFAULTS.objective:
        warn(f"Warning: objective={name} was never logged.{did_you_mean(name, latest)}")
    policies = {r.name: Policy(trainer.models[r.name], r.env) for r in job.env.policies}
    return Trained(policies, checkpoint, reason, latest.get(job.config.objective))


def _rescue(checkpoints: CheckpointManager, files: RunDir) -> None:
    """Save what is still good, without hiding the error that is ending the run."""
    try:
        if checkpoints.is_safe:
            warn(f"Saved {checkpoints.save().name}. To go on: rlkit resume={files.path}")
        else:
            checkpoints.save_best()
    except (DiskError, OSError) as error:
        warn(f"Warning: no last checkpoint was written. {error}")


@contextmanager
def _callbacks_running(trainer: Trainer) -> Iterator[None]:
    def call(hook: str, **arguments: Any) -> None:
        for learner in trainer.learners.values():
            for callback in implementing(learner.callbacks, hook):
                callback.call(hook, **arguments, run=learner.run)

    call("on_run_start")
    status: Status = "FINISHED"
    try:
        yield
    except BaseException as error:
        status = status_after(error)
        raise
    finally:
        call("on_run_end", status=status)


@contextmanager
def _reporting(
    job: Job, files: RunDir, latest: dict[str, float]
) -> Iterator[Callable[[Sample, dict[str, float]], None]]:
    warned, learning = False, job.plan.learning

    def report(sample: Sample, metrics: dict[str, float]) -> None:
        nonlocal warned
        batch = next(iter(sample.batches.values()), None)
        is_first = metrics["iteration"] == 1
        if is_first and isinstance(batch, Batch) and isinstance(learning, LearningPlan):
            write_json(files.layout, batch_layout(batch, learning.sequence_length))
        latest.update(metrics)
        files.append_result(metrics)
        show(metrics)
        if (gap := metrics.get("batch/logp_error", 0)) > _LOGP_TOLERANCE and not warned:
            warned = True
            warn(
                f"Warning: batch/logp_error is {gap:.2g}, so the policy "
                "being trained is not quite the one that acted. Is the model random, or does one "
                "row's output depend on the others?"
            )

    compiling = on_first_compilation(lambda: warn("Compiling kernels. Later runs reuse them."))
    with compiling, progress_display(job.plan, job.config.quiet) as show:
        yield report
