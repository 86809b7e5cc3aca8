"""The one run loop."""

from collections.abc import Callable
from time import perf_counter

from rlkit.runtime.checkpoints import Checkpoints
from rlkit.runtime.interrupts import Interrupts
from rlkit.trainer import Trainer


def run_loop(
    trainer: Trainer,
    report: Callable[[dict[str, float]], None],
    checkpoints: Checkpoints,
    interrupts: Interrupts,
) -> str:
    """Train until the budget is spent, and return the stop key that ended the run."""
    progress, episodes = trainer.progress, trainer.sampler.episodes
    previous_end = perf_counter()
    while not (reason := trainer.plan.budget.reached(progress, episodes.return_mean)):
        started = perf_counter()
        batch = trainer.sampler.collect()
        sampled = perf_counter()
        with interrupts.deferred(), checkpoints.unsafe():
            metrics = trainer.learn(batch)
            # From one end to the next, so that reporting and checkpoints are paid for too.
            end = perf_counter()
            seconds, previous_end = end - previous_end, end
            progress.seconds += seconds
            metrics["time/sample_s"] = sampled - started
            metrics["time/steps_per_s"] = batch.size / seconds
            metrics["time/total_s"] = progress.seconds
            trainer.callback_metrics.add_to(metrics)
            report(metrics)
            checkpoints.after_iteration(progress, episodes.return_mean)
    return reason
