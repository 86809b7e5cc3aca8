"""A batch, one trajectory at a time."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from rlkit.data.batch import Batch, RowCountError, as_column
from rlkit.data.team import Alongside


class Trajectory(Mapping[str, np.ndarray]):
    """One agent's steps in one episode and one fragment. Writing to it writes to the batch."""

    def __init__(self, batch: Batch, start: int, end: int) -> None:
        self._batch, self._rows = batch, slice(start, end)
        self.size = end - start

    @property
    def agent(self) -> Any:
        """The agent's name in an env with several agents, and otherwise None."""
        agents = self._batch.agents
        return agents[self._batch.lanes[self._rows.start] % len(agents)] if agents else None

    @property
    def others(self) -> dict[Any, Mapping[str, np.ndarray]]:
        """The other agents' columns at the same env steps, row for row, by agent."""
        batch, own = self._batch, self.agent
        copy = batch.lanes[self._rows.start] // max(1, len(batch.agents))
        return {
            agent: Alongside(seats, copy * len(seats.agents) + seat, self["env_step"])
            for seats in batch.team
            for seat, agent in enumerate(seats.agents)
            if agent != own
        }

    def __getitem__(self, name: str) -> np.ndarray:
        return self._batch[name][self._rows]

    def __setitem__(self, name: str, values: Any) -> None:
        """Set a column. A new column starts as zeros in the other trajectories."""
        part, batch = as_column(name, values, self.size), self._batch
        if name not in batch:
            batch[name] = np.zeros((batch.size, *part.shape[1:]), part.dtype)
        if part.shape[1:] != batch[name].shape[1:]:
            raise RowCountError(f"gave rows of '{name}' the new shape {part.shape[1:]}")
        if not np.can_cast(part.dtype, batch[name].dtype, "same_kind"):
            batch[name] = batch[name].astype(part.dtype)
        batch[name][self._rows] = part

    def __contains__(self, name: object) -> bool:
        return name in self._batch

    def __iter__(self) -> Iterator[str]:
        return iter(self._batch)

    def __len__(self) -> int:
        return len(self._batch)


def trajectories(batch: Batch) -> Iterator[Trajectory]:
    ends = (np.flatnonzero(batch["last"]) + 1).tolist()
    return (Trajectory(batch, start, end) for start, end in pairwise([0, *ends]))
