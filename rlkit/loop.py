"""The one run loop."""

from collections.abc import Callable
from time import perf_counter

from rlkit.runtime.interrupts import Interrupts
from rlkit.trainer import Trainer


def run_loop(
    trainer: Trainer, report: Callable[[dict[str, float]], None], interrupts: Interrupts
) -> str:
    """Train until the budget is spent, and return the stop key that ended the run."""
    progress, budget = trainer.progress, trainer.plan.budget
    previous_end = perf_counter()
    while True:
        started = perf_counter()
        batch = trainer.sampler.collect()
        sampled = perf_counter()
        with interrupts.deferred():
            metrics = trainer.learn(batch)
            # From one end to the next, so that reporting is paid for too.
            end = perf_counter()
            seconds, previous_end = end - previous_end, end
            progress.seconds += seconds
            metrics["time/sample_s"] = sampled - started
            metrics["time/steps_per_s"] = batch.size / seconds
            metrics["time/total_s"] = progress.seconds
            report(metrics)
        if reason := budget.reached(progress, metrics.get("episode/return_mean")):
            return reason
