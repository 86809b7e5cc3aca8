"""What a report ranks the runs of each env by."""

from dataclasses import dataclass

import numpy as np

from rlkit.report.comparison import Comparison
from rlkit.report.runs import RunData
from rlkit.tracking.objective import EFFORTS, RETURN, STEPS, has_reached


@dataclass(frozen=True)
class Scoring:
    """The scores of one env's settings."""

    metric: str
    lower_is_better: bool
    target: float | None
    """The return at which these runs stop, if the scores are what it took them to get there."""
    scores: dict[str, np.ndarray]
    """By setting, for those that have any."""

    @classmethod
    def of(
        cls, runs: Comparison, env: str, metric: str, lower_is_better: bool, keeps_units: bool
    ) -> "Scoring":
        """Runs that stop at a target all end near it, so they are ranked by their steps.

        With `keeps_units` they are not, and a return counts only up to the target.
        """
        cells = {name: [run for run in of if run.counts] for name, of in runs.cells[env].items()}
        counted = [run for of in cells.values() for run in of]
        targets = {run.config["stop.episode_return_mean"] for run in counted}
        target = targets.pop() if len(targets) == 1 else None
        if target is not None and not any(has_reached(run.rows, target) for run in counted):
            target = None
        if target is not None and metric == RETURN and not (keeps_units or lower_is_better):
            metric, lower_is_better = STEPS, True
        is_a_race = target is not None and metric in EFFORTS

        def score(run: RunData) -> float | None:
            if (value := run.final(metric)) is None or target is None:
                return value
            if is_a_race and not has_reached(run.rows, target):  # as slow as any, at least
                return max(each.final(metric) or 0 for each in counted)
            return min(value, target) if metric == RETURN else value

        scores = {n: [x for run in of if (x := score(run)) is not None] for n, of in cells.items()}
        arrays = {name: np.array(each, float) for name, each in scores.items() if each}
        return cls(metric, lower_is_better, target if is_a_race else None, arrays)

    @property
    def title(self) -> str:
        if self.target is None:
            return f"final {self.metric}"
        return f"{'steps' if self.metric == STEPS else self.metric} to the target"

    @property
    def superlative(self) -> str:
        return f"the {'lowest' if self.lower_is_better else 'highest'} {self.title}".replace(
            "lowest steps", "fewest steps"
        )
