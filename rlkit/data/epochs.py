"""Training data, and the order in which an epoch visits it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlkit.data.batch import Batch
from rlkit.data.views import Lookup, View
from rlkit.planning.learning import LearningPlan


@dataclass(frozen=True)
class TrainingData:
    """The columns of a batch that an on-policy learner trains on."""

    columns: Mapping[str, np.ndarray]
    lookups: Mapping[str, Lookup] = field(default_factory=dict)
    """Views, which are gathered a minibatch at a time so that frames are never held twice."""
    chunks: np.ndarray | None = None
    """For a model with memory, the table of `Batch.chunks`."""
    state: Lookup | None = None
    """The memory that each chunk starts from."""
    viewed_obs: tuple[np.ndarray, ...] = ()
    """The tape's observations, if any view reads them."""

    @classmethod
    def of(
        cls, batch: Batch, names: Iterable[str], state: View | None, length: int | None
    ) -> "TrainingData":
        """Return the columns and views of `batch` that have these `names`."""
        names = dict.fromkeys(names)
        lookups = {name: batch.look_up(batch.views[name]) for name in names if name in batch.views}
        columns = {name: batch[name] for name in names if name not in lookups}
        viewed = tuple(x.source for n, x in lookups.items() if batch.views[n].column == "obs")
        if state is None or length is None:
            return cls(columns, lookups, viewed_obs=viewed)
        chunks = batch.chunks(length)
        return cls(columns, lookups, chunks, batch.look_up(state, chunks[:, 0]), viewed)

    @property
    def units(self) -> int:
        """How many things there are to shuffle: chunks if there are any, and otherwise rows."""
        return len(self.columns["obs"] if self.chunks is None else self.chunks)


class Epoch(NamedTuple):
    """The order of one epoch's rows, and the sizes of its minibatches."""

    order: np.ndarray
    """Of rows or chunks. Minibatch i is `order[bounds[i]:bounds[i + 1]]`."""
    bounds: np.ndarray
    sizes: np.ndarray
    """The rows in each minibatch, padding aside."""

    @property
    def row_weight(self) -> float:
        """The weight of every row in its minibatch's loss.

        A mean over each minibatch would make the rows of a short one count for more.
        """
        return 1 / int(self.sizes.max())


def draw_epoch(data: TrainingData, plan: LearningPlan, permutation: Callable[[int], Any]) -> Epoch:
    counts, units = zip(*plan.minibatches(data.units), strict=True)
    sizes = np.repeat(units, counts)
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    order = (permutation(data.units) if plan.shuffle else np.arange(data.units))[: bounds[-1]]
    if data.chunks is not None:
        sizes = np.add.reduceat((data.chunks[order] >= 0).sum(1), bounds[:-1])
    return Epoch(order, bounds, sizes)
