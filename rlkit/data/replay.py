"""The replay buffer: a long tape, and random windows on it.

Row r + 1 always holds the observation that step r led to. Where no step was taken from that
observation, because the episode was truncated or the env was lost, it has a row to itself that is
never drawn. So each observation is stored once, and views work for it as for any other.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlkit.data.batch import Batch
from rlkit.data.tape import Column, Tape
from rlkit.data.views import View, look_up, mask_name
from rlkit.errors import TrainingError
from rlkit.kernels.priorities import find_leaves, set_leaves
from rlkit.planning.replay import ReplayPlan

_IS_STEP = "is_step"
_NOT_KEPT = "lane", "last", "value"


class Windows(NamedTuple):
    """Up to n steps from each of some rows. None passes an episode's end, or the newest step."""

    lanes: np.ndarray
    rows: np.ndarray
    rewards: np.ndarray
    """[rows, n], with zeros after the window's end."""
    lengths: np.ndarray
    terminated: np.ndarray
    leaves: np.ndarray
    """Where the priority of each step of the draw is. Agents that are drawn together share one."""
    priorities: np.ndarray


class ReplayBuffer:
    def __init__(
        self, plan: ReplayPlan, columns: Mapping[str, Column], lanes: int, history: int
    ) -> None:
        """`history` is how far back views look."""
        self._together, self._history = plan.agents_per_step, history
        kept = {name: column for name, column in columns.items() if name not in _NOT_KEPT}
        self.tape = Tape(kept | {_IS_STEP: Column((), bool)}, lanes, plan.lane_rows + history + 1)
        self._tree = np.zeros(2 * self.tape.capacity * lanes)
        self._top_priority = 1.0

    @property
    def is_empty(self) -> bool:
        return bool(self._tree[1] == 0)

    def add(self, batch: Batch) -> None:
        """Keep the batch's steps as callbacks left them, with the numeric columns they added."""
        tape, lanes = self.tape, np.flatnonzero(batch.counts)
        counts, before = batch.counts[lanes], tape.cursor[lanes]
        lasts = np.cumsum(counts) - 1
        firsts = lasts - counts + 1
        owns_a_row = batch.episode_ends
        if self._together > 1:  # after every end, so that the agents' rows stay side by side
            self._require_side_by_side(batch)
        else:
            owns_a_row = owns_a_row & ~batch["terminated"]
        was_abandoned = (tape.columns["age"][tape.slots(lanes, before)] > 0) & (
            batch["age"][firsts] == 0
        )
        ends = np.cumsum(1 + owns_a_row)
        starts = ends - 1 - owns_a_row
        rows = starts + np.repeat(before + was_abandoned - starts[firsts], counts)
        tape.cursor[lanes] = after = rows[lasts] + 1 + owns_a_row[lasts]

        spans = after + 1 - before
        touched = np.arange(spans.sum()) + np.repeat(before + spans - np.cumsum(spans), spans)
        self._clear(np.repeat(lanes, spans), touched, keep_age=touched == np.repeat(before, spans))
        loose, next_obs = batch.loose_ends()
        led_to = {"obs": next_obs, "age": batch["age"][loose] + 1}
        self._write(batch.lanes[loose], rows[loose] + 1, led_to)
        self._write(batch.lanes, rows, self._columns_of(batch))
        drawable = (batch.lanes % self._together == 0) & (rows >= self._oldest(batch.lanes))
        slots = tape.slots(batch.lanes[drawable], rows[drawable])
        set_leaves(self._tree, slots, np.full(len(slots), self._top_priority))

    def draw(self, count: int, n_step: int, rng: np.random.Generator) -> Windows:
        tape, leaves = self.tape, np.empty(count, np.int64)
        find_leaves(self._tree, rng.random(count), leaves)
        places, lanes = np.divmod((leaves[:, None] + np.arange(self._together)).ravel(), tape.lanes)
        rows = tape.cursor[lanes] - (tape.cursor[lanes] - places) % tape.capacity
        slots = tape.slots(lanes[:, None], rows[:, None] + np.arange(n_step))
        terminated = tape.columns["terminated"][slots]
        inside = tape.columns[_IS_STEP][slots]
        inside[:, 1:] &= ~terminated[:, :-1]
        inside = np.logical_and.accumulate(inside, axis=1)
        return Windows(
            lanes,
            rows,
            rewards=np.where(inside, tape.columns["reward"][slots], 0),
            lengths=inside.sum(1),
            terminated=(terminated & inside).any(1),
            leaves=leaves,
            priorities=self._tree[len(self._tree) // 2 + leaves],
        )

    def read(
        self, lanes: np.ndarray, rows: np.ndarray, views: Mapping[str, View], whole: bool
    ) -> dict[str, np.ndarray]:
        """A model's inputs at these rows, and with `whole` the other columns too."""
        tape, slots = self.tape, self.tape.slots(lanes, rows)
        names = tape.columns.keys() - {_IS_STEP} if whole else ("obs", "age")
        columns = {name: tape.columns[name].take(slots, axis=0) for name in names}
        for name, view in views.items():
            lookup = look_up(tape, view, lanes, rows, columns["age"])
            columns[name], columns[mask_name(name)] = lookup.gather(), lookup.mask
        return columns

    def prioritize(self, leaves: np.ndarray, priorities: np.ndarray) -> None:
        set_leaves(self._tree, leaves, priorities)
        self._top_priority = max(self._top_priority, float(priorities.max()))

    def state_dict(self) -> dict[str, Any]:
        """Views of the rows in use, and not copies."""
        tape = self.tape
        used = min(tape.capacity, int(tape.cursor.max()) + 1) * tape.lanes
        return {
            "shape": (tape.capacity, tape.lanes, self._together),
            "cursor": tape.cursor,
            "columns": {name: column[:used] for name, column in tape.columns.items()},
            "priorities": self._tree[len(self._tree) // 2 :][:used],
            "top_priority": self._top_priority,
        }

    def fits(self, state: dict[str, Any]) -> bool:
        return bool(state["shape"] == (self.tape.capacity, self.tape.lanes, self._together))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tape.cursor[:] = state["cursor"]
        for name, column in state["columns"].items():
            self._column(name, column)[: len(column)] = column
        set_leaves(self._tree, np.arange(len(state["priorities"])), state["priorities"])
        self._top_priority = state["top_priority"]

    def _oldest(self, lanes: np.ndarray) -> np.ndarray:
        """The first rows whose views have not been overwritten."""
        return self.tape.cursor[lanes] + 1 + self._history - self.tape.capacity

    def _clear(self, lanes: np.ndarray, rows: np.ndarray, keep_age: np.ndarray) -> None:
        """Empty these rows, and stop drawing the old ones that look back on what they held."""
        tape, slots = self.tape, self.tape.slots(lanes, rows)
        tape.columns[_IS_STEP][slots] = False
        tape.columns["age"][slots[~keep_age]] = 0
        if self._history:
            slots = np.concatenate([slots, tape.slots(lanes, rows + self._history)])
        set_leaves(self._tree, slots, np.zeros(len(slots)))

    def _write(self, lanes: np.ndarray, rows: np.ndarray, values: dict[str, np.ndarray]) -> None:
        fits = rows > self.tape.cursor[lanes] - self.tape.capacity  # an episode can outrun the ring
        slots = self.tape.slots(lanes[fits], rows[fits])
        for name, value in values.items():
            self._column(name, value)[slots] = value[fits]

    def _column(self, name: str, like: np.ndarray) -> np.ndarray:
        tape = self.tape
        if name not in tape.columns:
            tape.columns[name] = np.zeros((tape.capacity * tape.lanes, *like.shape[1:]), like.dtype)
        return tape.columns[name]

    def _columns_of(self, batch: Batch) -> dict[str, np.ndarray]:
        names = batch.numeric_columns().keys() - _NOT_KEPT
        return {name: batch[name] for name in names} | {_IS_STEP: np.ones(batch.size, bool)}

    def _require_side_by_side(self, batch: Batch) -> None:
        counts = batch.counts.reshape(-1, self._together)
        if (counts == counts[:, :1]).all():
            marks = 2 * batch["env_step"] + batch.episode_ends
            by_seat = marks[np.argsort(batch.lanes % self._together, kind="stable")]
            if (by_seat.reshape(self._together, -1) == by_seat[: counts[:, 0].sum()]).all():
                return
        raise TrainingError(
            "With count_steps_by=env_steps a draw holds all of a policy's agents at each of its "
            "steps, but here they join or leave one by one. Set count_steps_by=agent_steps, with "
            "an algorithm that is not centralized."
        )
