"""Builds a job, runs the loop, and saves what it learned however it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlkit.build import build_trainer
from rlkit.job import Job
from rlkit.kernels.jit import on_first_compilation
from rlkit.loop import run_loop
from rlkit.models.policy import Policy
from rlkit.runtime.checkpoints import write_checkpoint
from rlkit.runtime.console import progress_display, status_line, warn
from rlkit.runtime.interrupts import Interrupts
from rlkit.runtime.run_dir import RunDir
from rlkit.sampling.quotas import BatchLimitError

# Float32 rounding stays well below this, even summed over many action dimensions.
_LOGP_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Trained:
    policy: Policy
    checkpoint: Path
    stop_reason: str
    metrics: dict[str, float]


def train_job(job: Job, run_dir: RunDir, config: dict[str, Any], interrupts: Interrupts) -> Trained:
    latest: dict[str, float] = {}
    with build_trainer(job) as trainer:

        def save() -> Path:
            with interrupts.deferred():
                return write_checkpoint(run_dir.checkpoints, trainer.state_dict(), config, job.env)

        try:
            with _reporting(job, run_dir, latest) as report:
                reason = run_loop(trainer, report, interrupts)
        except (KeyboardInterrupt, BatchLimitError):
            warn(f"Saved {save()}")
            raise
        checkpoint = save()
    if not job.config.quiet:
        print(f"{status_line(latest)}\nReached {reason} after {latest['time/total_s']:.1f} s.")
    return Trained(Policy(trainer.model, job.env), checkpoint, reason, latest)


@contextmanager
def _reporting(job: Job, run_dir: RunDir, latest: dict[str, float]) -> Iterator[Any]:
    warned = False

    def report(metrics: dict[str, float]) -> None:
        nonlocal warned
        latest.update(metrics)
        run_dir.append_result(metrics)
        show(metrics)
        if metrics["batch/logp_error"] > _LOGP_TOLERANCE and not warned:
            warned = True
            warn(
                f"Warning: batch/logp_error is {metrics['batch/logp_error']:.2g}, so the policy "
                "being trained is not quite the one that acted. Is the model random, or does one "
                "row's output depend on the others?"
            )

    compiling = on_first_compilation(lambda: warn("Compiling kernels. Later runs reuse them."))
    with compiling, progress_display(job.plan, job.config.quiet) as show:
        yield report
