"""The one run loop."""

from collections.abc import Callable
from time import perf_counter

from rlkit.data.batch import Batch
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
    previous_end = perf_counter()
    while not (reason := trainer.stop_reason()):
        started = perf_counter()
        batch = trainer.sampler.collect()
        sampled = perf_counter()
        with interrupts.deferred(), checkpoints.unsafe():
            metrics = trainer.learn(batch)
            metrics["time/sample_s"] = sampled - started
            progress.seconds += (learned := perf_counter()) - previous_end
            metrics |= trainer.evaluate_if_due()
            # From one end to the next, so that reporting and checkpoints are paid for too.
            progress.seconds += (end := perf_counter()) - learned
            metrics["time/steps_per_s"] = batch.size / (end - previous_end)
            metrics["time/total_s"], previous_end = progress.seconds, end
            trainer.callback_metrics.add_to(metrics)
            report(batch, metrics)
            checkpoints.after_iteration(progress, episodes.return_mean)
    return reason
