"""The tape: the one store of steps."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rlkit.envs.spaces.ragged import bucket

Places = np.ndarray | slice
"""NumPy is several times faster with a slice, which tells when it is done at every step."""


def among(lanes: np.ndarray, count: int) -> Places:
    """Return an index for these distinct, ascending lanes out of `count`."""
    return slice(None) if len(lanes) == count else lanes


def take(column: Any, slots: Any) -> Any:
    """Return `column[slots]`, by whichever way is fastest for an array or a tensor."""
    return column.take(slots, axis=0) if isinstance(column, np.ndarray) else column[slots]


class Column(NamedTuple):
    """The shape and type of one row of a tape's column."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    padding: float | None = None
    """For rows of varying length, what follows a short one. The column widens as it has to."""


def padded(rows: np.ndarray, width: int, padding: float) -> np.ndarray:
    result = np.full((*rows.shape[:-1], width), padding, rows.dtype)
    result[..., : rows.shape[-1]] = rows
    return result


class Tape:
    """Preallocated columns of `capacity` rows for each lane, each lane a ring with its own cursor.

    A lane's rows are numbered from the start of the run, and only a lane that acts moves on, so
    row r + 1 is always the step after row r: waiting and restarting leave no holes. The row at a
    cursor is the next one to be written, and may already hold its observation.
    """

    asarray: Callable[[np.ndarray], Any] = staticmethod(np.asarray)
    """Gives a constant as the kind of array that the columns are."""

    def __init__(self, columns: Mapping[str, Column], lanes: int, capacity: int) -> None:
        self.lanes = lanes
        self.capacity = capacity
        self.kinds = columns
        self.cursor = np.zeros(lanes, np.int64)
        self.columns = {
            name: np.zeros((capacity * lanes, *shape), dtype)
            for name, (shape, dtype, _) in columns.items()
        }
        self.ragged = {n: x.padding for n, x in columns.items() if x.padding is not None}
        """By the name of each column whose rows vary in length, its padding."""
        self.final_obs: dict[tuple[int, int], np.ndarray] = {}
        """By (lane, row), where a truncated step led. The next row starts a new episode."""

    def slots(self, lanes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return where these rows are in every column."""
        return rows % self.capacity * self.lanes + lanes

    def slots_at_cursors(self) -> Places:
        cursors = self.cursor.tobytes()
        if cursors != cursors[:8] * self.lanes:
            return self.slots(np.arange(self.lanes), self.cursor)
        first = self.cursor.item(0) % self.capacity * self.lanes
        return slice(first, first + self.lanes)

    def write(self, slots: Places, values: Mapping[str, ArrayLike]) -> None:
        for name, value in values.items():
            value = self.fitted(name, value) if name in self.ragged else value
            self.columns[name][slots] = value

    def fitted(self, name: str, rows: Any) -> Any:
        """Return the rows at their column's width, after widening the column if they need that."""
        if (padding := self.ragged.get(name)) is None:
            return rows
        if rows.shape[-1] > (width := self.columns[name].shape[1]):
            width = bucket(rows.shape[-1])
            self.columns[name] = padded(self.columns[name], width, padding)
            self.kinds = {**self.kinds, name: self.kinds[name]._replace(shape=(width,))}
            if name == "obs":
                self.final_obs = {at: padded(x, width, 0) for at, x in self.final_obs.items()}
        return rows if rows.shape[-1] == width else padded(rows, width, padding)

    def keep_final_obs(self, lane: int, row: int, obs: np.ndarray) -> None:
        obs = self.fitted("obs", obs)
        self.final_obs[lane, row] = obs

    def snapshot(self, names: Iterable[str]) -> "Tape":
        """Return a copy of these columns."""
        tape = copy(self)
        tape.columns = {name: self.columns[name].copy() for name in names}
        tape.cursor, tape.final_obs = self.cursor.copy(), {}
        return tape

    def grow(self, capacity: int) -> None:
        """Lengthen every lane's ring. Rows keep their numbers, but not their slots."""
        lanes = np.arange(self.lanes)
        rows = self.cursor - np.arange(self.capacity)[:, None]
        old_slots = self.slots(lanes, rows)
        self.capacity = capacity
        new_slots = self.slots(lanes, rows)
        for name, old in self.columns.items():
            self.columns[name] = np.zeros((capacity * self.lanes, *old.shape[1:]), old.dtype)
            self.columns[name][new_slots] = old[old_slots]
