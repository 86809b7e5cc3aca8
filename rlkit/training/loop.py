"""The one run loop."""

from collections.abc import Callable

from rlkit.checkpoints.manager import CheckpointManager
from rlkit.interrupts import Interrupts
from rlkit.kernels.jit import clock
from rlkit.sampling.sampler import Sample
from rlkit.training.trainer import Trainer


def run_loop(
    trainer: Trainer,
    report: Callable[[Sample, dict[str, float]], None],
    checkpoints: CheckpointManager,
    interrupts: Interrupts,
) -> str:
    """Train until the budget is spent, and return the stop key that ended the run."""
    progress, reason = trainer.progress, trainer.stop_reason()
    previous_end, previous_steps = clock(), progress.timesteps
    while not reason:
        sample = trainer.collect()
        with interrupts.deferred(), checkpoints.unsafe():
            trainer.learn(sample)
            if not trainer.iteration_is_over():
                continue
            metrics = trainer.end_iteration()
            progress.seconds += (learned := clock()) - previous_end
            metrics |= trainer.evaluate_if_due()
            # From one end to the next, so that reporting and checkpoints are paid for too.
            progress.seconds += (end := clock()) - learned
            metrics["time/steps_per_s"] = (progress.timesteps - previous_steps) / (
                end - previous_end
            )
            metrics["time/total_s"] = progress.seconds
            previous_end, previous_steps = end, progress.timesteps
            trainer.add_callback_metrics(metrics)
            report(sample, metrics)
            checkpoints.after_iteration(progress, trainer.sampler.episodes.return_mean)
        reason = trainer.stop_reason()
    return reason
