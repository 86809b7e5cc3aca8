"""The replay buffer: a long tape, and random windows on it.

Row r + 1 always holds the observation that step r led to. Where no step was taken from that
observation, because the episode was truncated or the env was lost, it has a row to itself that is
never drawn. So each observation is stored once, and views work for it as for any other. Nothing
needs the observation after a termination, unless callbacks transform draws.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlkit.data.batch import Batch
from rlkit.data.blocked import BlockedArray, Span, blocked, blocks_of
from rlkit.data.tape import Column, Tape
from rlkit.data.views import View, look_up, mask_name
from rlkit.envs.reports import column_of
from rlkit.errors import ConfigError, TrainingError
from rlkit.kernels.ring import Ring, claim_rows, find_leaves, follow_windows, set_leaves
from rlkit.planning.replay import ReplayPlan

_IS_STEP = "is_step"
_NOT_KEPT = "lane", "last"


class Windows(NamedTuple):
    """Up to n steps from each of some rows. None passes an episode's end, or the newest step."""

    starts: np.ndarray
    ends: np.ndarray
    """The slots of the first steps, and of what they led to. After a termination that is -1."""
    rewards: np.ndarray
    """[rows, n], with zeros after the window's end."""
    lengths: np.ndarray


class ObservationStore(Protocol):
    """Another place for the `obs` column."""

    def write(self, slots: np.ndarray, values: Any) -> None: ...

    def read(self, start: int, stop: int) -> np.ndarray: ...


class ReplayBuffer:
    store: ObservationStore | None = None
    """If set, `read` gives slots in place of observations. The tape's column stays unused."""

    def __init__(self, plan: ReplayPlan, columns: Mapping[str, Column], history: int) -> None:
        """`history` is how far back views and any burn-in look."""
        self._together, lanes = plan.agents_per_step, plan.lanes
        kept = {name: column for name, column in columns.items() if name not in _NOT_KEPT}
        self.tape = Tape(kept | {_IS_STEP: Column((), bool)}, lanes, plan.lane_rows + history + 1)
        self._tree = np.zeros(2 * self.tape.capacity * lanes)
        self._top_priority, self._longest_episode = 1.0, 0
        self._keeps_terminal_obs = plan.keeps_terminal_obs
        self._is_changed = np.zeros(self.tape.capacity * lanes, bool)
        """For each slot, whether it has been written since the last `state_dict`."""
        self._saved_blocks: dict[str, dict[Span, str]] = {}
        named = {n: self.tape.columns[n] for n in ("age", _IS_STEP, "terminated", "reward")}
        self._ring = Ring(
            self.tape.cursor, **named, tree=self._tree, history=history, together=self._together
        )

    def add(self, batch: Batch) -> None:
        """Keep the batch's steps as callbacks left them, with the numeric columns they added."""
        skips, rows = batch.episode_ends, np.empty(batch.size, np.int64)
        if self._together > 1:  # after every end, so that the agents' rows stay side by side
            self._require_side_by_side(batch)
        elif not self._keeps_terminal_obs:
            skips = skips & ~batch["terminated"]
        claim_rows(self._ring, batch.lanes, batch["age"], skips, self._top_priority, rows)
        reached = [batch.loose_ends()]
        if self._keeps_terminal_obs:
            reached.append(batch.terminations())
            self._longest_episode = max(self._longest_episode, int(batch["age"].max()) + 1)
        for ends, obs in reached:
            self._write(
                batch.lanes[ends], rows[ends] + 1, {"obs": obs, "age": batch["age"][ends] + 1}
            )
        columns = {n: x for n, x in batch.numeric_columns().items() if n not in _NOT_KEPT}
        if "state" in self.tape.columns:
            columns["state"] = batch["state"]
        self._write(batch.lanes, rows, columns)

    def choose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The slots of random steps, by priority. For agents drawn together, the first's."""
        steps = np.empty(count, np.int64)
        find_leaves(self._tree, rng.random(count), steps)
        return steps

    def windows(self, steps: np.ndarray, n_step: int) -> Windows:
        rows = len(steps) * self._together
        places, lengths = np.empty((2, rows), np.int64), np.empty(rows, np.int64)
        rewards = np.zeros((rows, n_step), np.float32)
        follow_windows(self._ring, steps, places, rewards, lengths)
        return Windows(places[0], places[1], rewards, lengths)

    def shifted(self, slots: np.ndarray, shifts: Any) -> np.ndarray:
        return (slots + shifts * self.tape.lanes) % (self.tape.capacity * self.tape.lanes)

    def has_step(self, slots: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        is_step = self.tape.columns[_IS_STEP][self.shifted(slots, ahead)]
        return is_step & (ahead < self._until_newest(slots))

    def episode_span(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far away the oldest and the newest observations of these rows' episodes are."""
        ages, newest = self.tape.columns["age"], self._until_newest(slots)
        age = ages[slots].astype(np.int64)
        # Age keeps step with the shift up to the episode's end, and is behind it ever after.
        last = np.zeros_like(slots)
        for bit in reversed(range(self._longest_episode.bit_length())):
            further = last + (1 << bit)
            fits = (further <= newest) & (ages[self.shifted(slots, further)] == age + further)
            last[fits] = further[fits]
        return -np.minimum(age, self.tape.capacity - 1 - newest), last

    def read(
        self, slots: np.ndarray, views: Mapping[str, View], whole: bool
    ) -> dict[str, np.ndarray]:
        """A model's inputs at these slots, and with `whole` the other columns too."""
        tape = self.tape
        # In one order for every process, or a compiled step would not be found in the cache.
        stored = [name for name in tape.columns if name not in (_IS_STEP, "state")]
        names = stored if whole else ("obs", "age")
        elsewhere = "obs" if self.store else None
        columns = {
            n: slots if n == elsewhere else tape.columns[n].take(slots, axis=0) for n in names
        }
        for name, view in views.items():
            lanes = slots % tape.lanes
            rows = tape.cursor[lanes] - self._until_newest(slots)
            lookup = look_up(tape, view, lanes, rows, columns["age"])
            if view.shifts.max() > 0:  # a last observation is past the end of its episode
                is_newest = np.isin(lookup.slots, tape.slots(np.arange(tape.lanes), tape.cursor))
                lookup.mask[...] &= tape.columns[_IS_STEP][lookup.slots] | is_newest
            columns[name] = lookup.slots if view.column == elsewhere else lookup.gather()
            columns[mask_name(name)] = lookup.mask
        return columns

    def priorities(self, steps: np.ndarray) -> np.ndarray:
        return self._tree[len(self._tree) // 2 + steps]

    def prioritize(self, steps: np.ndarray, priorities: np.ndarray) -> None:
        set_leaves(self._tree, steps, priorities)
        self._top_priority = max(self._top_priority, float(priorities.max()))

    def state_dict(self) -> dict[str, Any]:
        """The rows in use, as views or as blocks that have yet to be read."""
        tape = self.tape
        used = min(tape.capacity, int(tape.cursor.max()) + 1) * tape.lanes
        for names in self._saved_blocks.values():
            for span in [span for span in names if self._is_changed[slice(*span)].any()]:
                del names[span]
        self._is_changed[:] = False
        self._saved_blocks.pop(_IS_STEP, None)  # which also changes where nothing is written
        columns = {
            name: blocked(self._reader(name), used, self._saved_blocks.setdefault(name, {}))
            for name in tape.columns
        }
        priorities = self._tree[len(self._tree) // 2 :]
        return {
            "shape": (tape.capacity, tape.lanes, self._together),
            "cursor": tape.cursor,
            "columns": columns,
            "priorities": blocked(lambda start, stop: priorities[start:stop], used, {}),
            "top_priority": self._top_priority,
        } | ({"keeps_terminal_obs": True} if self._keeps_terminal_obs else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["shape"] != (self.tape.capacity, self.tape.lanes, self._together):
            raise ConfigError(
                "The saved replay buffer has another shape. Leave algorithm.buffer_size, "
                "count_steps_by, model.burn_in, the number of env copies and the views of added "
                "losses as they were, or start a new run."
            )
        if self._keeps_terminal_obs and not state.get("keeps_terminal_obs"):
            raise ConfigError(
                "The saved replay buffer lacks the last observations that algorithm.hindsight and "
                "transform_draw need. Leave those off, or start a new run with init_from."
            )
        lacking = self.tape.columns.keys() - state["columns"].keys()
        for name in (name for name in lacking if name.startswith(column_of(""))):
            raise ConfigError(
                f"The saved replay buffer has no column {name}. Leave env.info_keys as it was, or "
                "start a new run with init_from."
            )
        self.tape.cursor[:] = state["cursor"]
        for name, column in state["columns"].items():
            for slots, rows in blocks_of(column):
                self._put(name, slots, rows)
            self._saved_blocks[name] = (
                dict(column.names) if isinstance(column, BlockedArray) else {}
            )
        for slots, priorities in blocks_of(state["priorities"]):
            set_leaves(self._tree, slots, priorities)
        self._top_priority = state["top_priority"]
        self._longest_episode = int(self.tape.columns["age"].max())

    def _reader(self, name: str) -> Callable[[int, int], np.ndarray]:
        if name == "obs" and self.store:
            return self.store.read
        return lambda start, stop: self.tape.columns[name][start:stop]

    def _until_newest(self, slots: np.ndarray) -> np.ndarray:
        """How many rows each slot is behind its lane's cursor."""
        places, lanes = np.divmod(slots, self.tape.lanes)
        return (self.tape.cursor[lanes] - places) % self.tape.capacity

    def _write(self, lanes: np.ndarray, rows: np.ndarray, values: dict[str, np.ndarray]) -> None:
        fits = rows > self.tape.cursor[lanes] - self.tape.capacity  # an episode can outrun the ring
        slots = self.tape.slots(lanes, rows)[fits]
        everything = len(slots) == len(fits)
        self._is_changed[slots] = True
        for name, value in values.items():
            self._put(name, slots, value if everything else value[fits])

    def _put(self, name: str, slots: np.ndarray, values: Any) -> None:
        if name == "obs" and self.store:
            self.store.write(slots, values)
        else:
            self._column(name, values)[slots] = values

    def _column(self, name: str, like: np.ndarray) -> np.ndarray:
        tape = self.tape
        if name not in tape.columns:
            tape.columns[name] = np.zeros((tape.capacity * tape.lanes, *like.shape[1:]), like.dtype)
        return tape.columns[name]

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
