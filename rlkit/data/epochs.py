"""The order in which an epoch visits a batch."""

from typing import NamedTuple

import numpy as np

from rlkit.planning.plan import LearningPlan


class Epoch(NamedTuple):
    order: np.ndarray
    bounds: np.ndarray
    """Minibatch i is `order[bounds[i]:bounds[i + 1]]`."""

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def row_weight(self) -> float:
        """The weight of every row in its minibatch's loss.

        A mean over each minibatch would make the rows of a short last one count for more.
        """
        return 1 / int(self.sizes.max())


def draw_epoch(rows: int, plan: LearningPlan, rng: np.random.Generator) -> Epoch:
    counts, sizes = zip(*plan.minibatches(rows), strict=True)
    bounds = np.concatenate([[0], np.cumsum(np.repeat(sizes, counts))])
    order = rng.permutation(rows) if plan.shuffle else np.arange(rows)
    return Epoch(order[: bounds[-1]], bounds)
