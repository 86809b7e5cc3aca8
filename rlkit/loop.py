"""The one run loop."""

from collections.abc import Callable

from rlkit.data.batch import Batch
from rlkit.kernels.jit import clock
from rlkit.runtime.checkpoints import Checkpoints
from rlkit.runtime.interrupts import Interrupts
from rlkit.trainer import Trainer


def run_loop(
    trainer: Trainer,
    report: Callable[[Batch, dict[str, float]], None],
    checkpoints: Checkpoints,
    interrupts: Interrupts,
) -> str:
    """Train until the budget is spent, and return the stop key that ended the run."""
    progress, episodes = trainer.progress, trainer.sampler.episodes
    previous_end = clock()
    while not (reason := trainer.stop_reason()):
        started = clock()
        batch = trainer.sampler.collect()
        sampled = clock()
        with interrupts.deferred(), checkpoints.unsafe():
            metrics = trainer.learn(batch)
            metrics["time/sample_s"] = sampled - started
            progress.seconds += (learned := clock()) - previous_end
            metrics |= trainer.evaluate_if_due()
            # From one end to the next, so that reporting and checkpoints are paid for too.
            progress.seconds += (end := clock()) - learned
            metrics["time/steps_per_s"] = batch.size / (end - previous_end)
            metrics["time/total_s"], previous_end = progress.seconds, end
            trainer.callback_metrics.add_to(metrics)
            report(batch, metrics)
            checkpoints.after_iteration(progress, episodes.return_mean)
    return reason
