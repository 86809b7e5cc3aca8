"""The replay buffer: a long tape, and random windows on it.

Each observation is stored once, and a row that only holds an episode's last is never drawn. Adding
steps, and whatever a draw of single steps needs, is written for NumPy and torch alike.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlkit.data.batch import Batch
from rlkit.data.blocked import BlockedArray, Span, blocked, blocks_of
from rlkit.data.sum_tree import SumTree
from rlkit.data.tape import IS_STEP, Column, Tape
from rlkit.data.views import View, look_up, mask_name
from rlkit.envs.reports import column_of
from rlkit.errors import ConfigError, TrainingError
from rlkit.planning.replay import ReplayPlan

_NOT_KEPT = "lane", "last"


class Windows(NamedTuple):
    """Up to n steps from each of some rows. None passes an episode's end, or the newest step."""

    starts: np.ndarray
    """The slots of the first steps."""
    rewards: np.ndarray
    """[rows, n], with zeros after the window's end."""
    lengths: np.ndarray
    goes_on: np.ndarray
    """False where the last step terminated."""


class ObservationStore(Protocol):
    """Another place for the `obs` column."""

    def write(self, slots: np.ndarray, values: Any) -> None: ...

    def read(self, start: int, stop: int) -> np.ndarray: ...


class ReplayBuffer:
    """A circular buffer of steps, from which n-step transitions are drawn."""

    store: ObservationStore | None = None
    """If set, `read` gives slots in place of observations. The tape's column stays unused."""
    xp: Any = np
    """The library whose arrays it has."""

    def __init__(
        self,
        tape: Tape,
        tree: SumTree,
        together: int = 1,
        history: int = 0,
        keeps_terminal_obs: bool = False,
    ) -> None:
        """So many lanes are drawn `together`. Views and any burn-in look `history` rows back."""
        self.tape, self._tree, self._together, self._history = tape, tree, together, history
        self.top_priority, self._longest_episode = np.ones(1), 0
        self._keeps_terminal_obs = keeps_terminal_obs
        self._saved_cursor = self.tape.cursor.copy()
        """As of the last `state_dict`."""
        self._saved_blocks: dict[str, dict[Span, str]] = {}

    @classmethod
    def empty(cls, plan: ReplayPlan, columns: Mapping[str, Column], history: int) -> "ReplayBuffer":
        kept = {name: column for name, column in columns.items() if name not in _NOT_KEPT}
        tape = Tape(kept | {IS_STEP: Column((), bool)}, plan.lanes, plan.lane_rows + history + 1)
        tree = SumTree(tape.capacity * plan.lanes)
        return cls(tape, tree, plan.agents_per_step, history, plan.keeps_terminal_obs)

    def fits_at_once(self, steps: int) -> bool:
        """Return whether so many steps of one lane are sure not to come round to each other."""
        return 2 * steps + self._history + 2 < self.tape.capacity

    def add(self, batch: Batch) -> None:
        """Keep the batch's steps as callbacks left them, with the numeric columns they added."""
        skips = batch.episode_ends
        if self._together > 1:  # after every end, so that the agents' rows stay side by side
            self._require_side_by_side(batch)
        elif not self._keeps_terminal_obs:
            skips = skips & ~batch["terminated"]
        slots, following, fits = self._claim_rows(batch, skips)
        if self._keeps_terminal_obs:
            self._longest_episode = max(self._longest_episode, int(batch["age"].max()) + 1)
        self._write(following, batch.reached(), None if fits is None else fits[1])
        columns = {n: x for n, x in batch.numeric_columns().items() if n not in _NOT_KEPT}
        if "state" in self.tape.columns:
            columns["state"] = batch["state"]
        columns[IS_STEP] = self.xp.ones_like(skips)
        self._write(slots, columns, None if fits is None else fits[0])

    def choose(self, shares: np.ndarray) -> np.ndarray:
        """Return a step's slot for each number in [0, 1): the first agent's, if it has several."""
        return self._tree.find(shares)

    def windows(self, steps: np.ndarray, n_step: int) -> Windows:
        xp, columns = self.xp, self.tape.columns
        starts = (steps[:, None] + xp.arange(self._together)).reshape(-1)
        slots = self.shifted(starts[:, None], xp.arange(n_step))
        is_step, ends = columns[IS_STEP][slots], columns["terminated"][slots]
        is_inside = ((~is_step).cumsum(1) == 0) & (ends.cumsum(1) == ends)
        rewards = xp.where(is_inside, columns["reward"][slots], 0)
        return Windows(starts, rewards, is_inside.sum(1), ~(is_inside & ends).any(1))

    def shifted(self, slots: np.ndarray, shifts: Any) -> np.ndarray:
        return (slots + shifts * self.tape.lanes) % (self.tape.capacity * self.tape.lanes)

    def has_step(self, slots: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        is_step = self.tape.columns[IS_STEP][self.shifted(slots, ahead)]
        return is_step & (ahead < self._until_newest(slots))

    def episode_span(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets of the oldest and newest observations of these rows' episodes."""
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
        """Return a model's inputs at these slots, and with `whole` the other columns too."""
        tape, xp = self.tape, self.xp
        stored = [name for name in tape.columns if name not in (IS_STEP, "state")]
        names = stored if whole else ("obs", "age")
        elsewhere = "obs" if self.store else None
        columns = {n: slots if n == elsewhere else tape.columns[n][slots] for n in names}
        for name, view in views.items():
            lanes = slots % tape.lanes
            rows = tape.cursor[lanes] - self._until_newest(slots)
            source, places, mask = look_up(tape, view, lanes, rows, columns["age"])
            columns[name], columns[mask_name(name)] = places, mask
            if view.column != elsewhere:
                inside = mask.reshape(*mask.shape, *[1] * (source.ndim - 1))
                columns[name] = xp.where(inside, source[places], xp.zeros((), dtype=source.dtype))
        return columns

    def priorities(self, steps: np.ndarray) -> np.ndarray:
        return self._tree.leaves[steps]

    def prioritize(self, steps: np.ndarray, priorities: np.ndarray) -> None:
        """Set priorities. A non-finite one stays out of the tree, and shows in `top_priority`."""
        self._tree.set(steps, self.xp.where(priorities < np.inf, priorities, 1))
        self.top_priority[:] = self.xp.maximum(self.top_priority, priorities.max())

    def state_dict(self) -> dict[str, Any]:
        """Return the rows in use, as views or as blocks that have yet to be read."""
        tape = self.tape
        used = min(tape.capacity, int(tape.cursor.max()) + 1) * tape.lanes
        since, self._saved_cursor = self._saved_cursor, tape.cursor.copy()
        after = (np.arange(used // tape.lanes)[:, None] - since) % tape.capacity
        is_changed = ((after <= tape.cursor - since) & (tape.cursor > since)).ravel()
        for names in self._saved_blocks.values():
            for span in [span for span in names if is_changed[slice(*span)].any()]:
                del names[span]
        columns = {
            name: blocked(self._reader(name), used, self._saved_blocks.setdefault(name, {}))
            for name in tape.columns
        }
        return {
            "shape": (tape.capacity, tape.lanes, self._together),
            "cursor": tape.cursor,
            "columns": columns,
            "priorities": self._saved_priorities(used),
            "top_priority": self.top_priority.item(),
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
        name = next((name for name in lacking if name.startswith(column_of(""))), None)
        if name is not None:
            raise ConfigError(
                f"The saved replay buffer has no column {name}. Leave env.info_keys as it was, or "
                "start a new run with init_from."
            )
        self.tape.cursor[:] = self._saved_cursor[:] = state["cursor"]
        for name, column in state["columns"].items():
            for slots, rows in blocks_of(column):
                self._write(slots, {name: rows}, None)
            self._saved_blocks[name] = (
                dict(column.names) if isinstance(column, BlockedArray) else {}
            )
        for slots, priorities in blocks_of(state["priorities"]):
            self._tree.set_many(slots, priorities)
        self.top_priority[0] = state["top_priority"]
        self._longest_episode = int(self.tape.columns["age"].max())

    def _saved_priorities(self, used: int) -> Any:
        priorities = self._tree.leaves
        return blocked(lambda start, stop: priorities[start:stop], used, {})

    def _reader(self, name: str) -> Callable[[int, int], np.ndarray]:
        if name == "obs" and self.store:
            return self.store.read
        return lambda start, stop: self.tape.columns[name][start:stop]

    def _until_newest(self, slots: np.ndarray) -> np.ndarray:
        """Return how many rows each slot is behind its lane's cursor."""
        tape = self.tape
        return (tape.cursor[slots % tape.lanes] - slots // tape.lanes) % tape.capacity

    def _claim_rows(
        self, batch: Batch, skips: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the slots for new steps, and the next ones. A step that `skips` takes both.

        If the batch can outrun the ring, also return which of those two stay in it.
        """
        xp, tape, ages, size = self.xp, self.tape, self.tape.columns["age"], batch.size
        lanes, firsts = batch.lanes, batch.layout.firsts
        widths, cursors = 1 + skips, tape.cursor[lanes]
        before = widths.cumsum(0) - widths
        # The cursor's row may hold the last observation of an episode whose env was lost.
        is_lost = (batch["age"][firsts] == 0) & (ages[tape.slots(lanes, cursors)] > 0)
        rows = cursors + is_lost + before - before[firsts]
        after = rows + widths
        tape.cursor[lanes] = newest = after[batch.layout.lasts]
        # Empty the rows that the cursors reach, and stop drawing old ones that look back on them.
        reached = xp.stack([rows, rows + 1, after])
        emptied = tape.slots(lanes, reached).ravel()
        tape.write(emptied, dict.fromkeys(("age", IS_STEP), xp.zeros_like(emptied)))
        slots, fits, is_drawn = emptied[:size], None, lanes % self._together == 0
        if not self.fits_at_once(batch.layout.longest_lane):
            oldest = newest - tape.capacity
            fits, is_drawn = reached > oldest, is_drawn & (rows > oldest + self._history)
        stale = self.shifted(emptied, self._history) if self._history else emptied
        # Of a step's agents, only the first has a priority.
        priorities = xp.concatenate([xp.zeros_like(stale), is_drawn]) * self.top_priority
        self._tree.set(xp.concatenate([stale, slots]), priorities)
        return slots, emptied[size : 2 * size], fits

    def _write(self, slots: np.ndarray, values: dict[str, Any], fits: np.ndarray | None) -> None:
        if fits is not None:
            slots, values = slots[fits], {name: value[fits] for name, value in values.items()}
        columns = self.tape.columns
        for name, value in values.items():
            if name == "obs" and self.store:
                self.store.write(slots, value)
                continue
            if name in self.tape.ragged:
                width, value = columns[name].shape[1], self.tape.fitted(name, value)
                if value.shape[1] > width:
                    self._saved_blocks.pop(name, None)
            if name not in columns:
                columns[name] = np.zeros((len(columns["age"]), *value.shape[1:]), value.dtype)
            columns[name][slots] = value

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
