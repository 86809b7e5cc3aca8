"""Which of two values of an objective is the better, also for runs that stop at a target."""

from collections.abc import Iterable, Sequence

from rlkit.config.schema import Config
from rlkit.planning.budget import Budget
from rlkit.tracking.results import Row, last_value
from rlkit.tracking.run_dir import RunDir

RETURN, LENGTH, STEPS = "episode/return_mean", "episode/length_mean", "timesteps_total"
EFFORTS = STEPS, "agent_steps_total", "iteration", "time/total_s"
"""What it took a run to get to its end."""


def lower_is_better(metric: str) -> bool:
    """Return whether that is known from the name. It is of efforts, times and losses."""
    is_a_time = metric.startswith("time/") and not metric.endswith("_per_s")
    return metric in EFFORTS or is_a_time or "loss" in metric.split("/")[:-1]


def direction_for(config: Config) -> str:
    is_least = config.objective == config.checkpoints.best_by and config.checkpoints.best_mode
    return "minimize" if lower_is_better(config.objective) or is_least == "min" else "maximize"


def outlasts(now: tuple[float, float], then: tuple[float, float], length: float) -> bool:
    """Return whether episodes that cost something now last beyond `length`, at less per step.

    Each pair is a mean return and a mean length. Where rewards are costs, an episode that fails
    early returns more than one that lasts, so this is progress that the return does not show.
    """
    return then[0] < 0 < then[1] and now[1] > length and now[0] / now[1] > 0.9 * then[0] / then[1]


def has_reached(rows: Sequence[Row], target: float) -> bool:
    return (last := last_value(rows, RETURN)) is not None and last >= target


def given_the_target(score: float | None, rows: Sequence[Row], config: Config) -> float | None:
    """Return a run's score for a search, where it stops at a target return.

    How far the last batch carried it beyond the target is luck. And a run that gave up early has
    not been quick.
    """
    if score is None or (target := config.stop.episode_return_mean) is None:
        return score
    if config.objective == RETURN:
        return min(score, target)
    if config.objective in EFFORTS and not has_reached(rows, target):
        budget = Budget.of(config.stop).timesteps
        return max(score, budget) if budget and config.objective == STEPS else None
    return score


def steps_taken(runs: Iterable[RunDir]) -> float:
    """Return the steps of these runs together. Of equal scores, the one with fewer is better."""
    return sum(last_value(files.read_results(), STEPS) or 0 for files in runs)
