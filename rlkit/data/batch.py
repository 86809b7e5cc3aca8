"""The batch: a window on the tape."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rlkit.data.tape import Tape, take
from rlkit.data.team import Seats
from rlkit.data.views import Lookup, View, acting_inputs, look_up, mask_name


class RowCountError(ValueError):
    """A column was given with the wrong number of rows."""


def as_column(name: str, values: Any, rows: int, floats: Any = np.float32) -> np.ndarray:
    column = np.asarray(values)
    if column.shape[:1] != (rows,):
        raise RowCountError(f"gave '{name}' the shape {column.shape}, where there are {rows} rows")
    return column.astype(floats) if column.dtype == np.float64 else column


def chunk_table(position: np.ndarray, length: int) -> np.ndarray:
    """`position` has each row's number among those of its lane."""
    chunk = np.cumsum(position % length == 0) - 1
    table = np.full((chunk[-1] + 1, length), -1)
    table[chunk, position % length] = np.arange(len(position))
    return table


class Layout(NamedTuple):
    """What a batch's rows are, whatever they hold."""

    lanes: np.ndarray
    position: np.ndarray
    """Each row's number among those of its lane."""
    lane_ends: np.ndarray
    cuts: np.ndarray
    longest_fragment: int


@lru_cache(maxsize=2)
def layout_of(counts_as_bytes: bytes, fragment_length: int | None) -> Layout:
    """Batches mostly have the shape of the one before, and share these arrays."""
    counts = np.frombuffer(counts_as_bytes, np.int64)
    lanes = np.arange(len(counts)).repeat(counts)
    position = np.arange(len(lanes)) - (counts.cumsum() - counts).repeat(counts)
    cuts = lane_ends = position + 1 == counts[lanes]
    if fragment_length is not None:
        cuts = cuts | ((position + 1) % fragment_length == 0)
    longest = min(int(counts.max()), fragment_length or len(lanes))
    return Layout(lanes, position, lane_ends, cuts, longest)


class Batch(Mapping[str, np.ndarray]):
    """One iteration's steps: a mapping from column names to arrays with `size` rows.

    Rows are ordered by lane (an agent in an env copy) and then by time. Besides the stored columns
    it has the `views` with their masks, `lane`, and `last`, which marks the end of a trajectory.
    A column is copied when it is first read, so a batch is valid until sampling goes on.
    """

    agents: tuple[Any, ...] = ()
    """With several agents, those of this policy. Lane l is `agents[l % len(agents)]`."""
    team: Sequence[Seats] = ()
    policy_lag = 0
    """Updates between the weights that sampled it and those that train on it."""
    has_older_rows = False
    """Whether some of its actions were chosen while an earlier batch was being sampled."""
    _bootstrap_rows: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(
        self,
        tape: Tape,
        start: np.ndarray,
        counts: np.ndarray,
        fragment_length: int | None,
        views: Mapping[str, View],
        layout: Layout | None = None,
    ) -> None:
        self.tape = tape
        self.counts = counts
        self.views = views
        layout = layout or layout_of(counts.astype(np.int64, copy=False).tobytes(), fragment_length)
        self.lanes, self._position, self._lane_ends, cuts, self.longest_fragment = layout
        self.size = len(self.lanes)
        self.rows = start[self.lanes] + self._position
        self._slots = tape.slots(self.lanes, self.rows)
        self._kinds = tape.kinds
        self._columns: dict[str, np.ndarray] = {"lane": self.lanes + 0}  # a copy
        self.episode_ends: np.ndarray = self["terminated"] | self["truncated"]
        self._columns["last"] = cuts | self.episode_ends

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._columns:
            if name in self.tape.columns:
                self._columns[name] = take(self.tape.columns[name], self._slots)
            else:
                base = name if name in self.views else name.removesuffix(mask_name(""))
                if base not in self.views:
                    raise KeyError(f"There is no column '{name}'. There are: {', '.join(self)}.")
                lookup = self.look_up(self.views[base])
                self._columns[name] = lookup.gather() if name == base else lookup.mask
        return self._columns[name]

    def __setitem__(self, name: str, values: Any) -> None:
        kind = self._kinds.get(name)
        is_wide = kind is not None and kind.dtype == np.float64
        column = as_column(name, values, self.size, np.float64 if is_wide else np.float32)
        if kind is not None:
            if column.shape[1:] != tuple(kind.shape):
                raise RowCountError(f"gave rows of '{name}' the new shape {column.shape[1:]}")
            column = column.astype(kind.dtype, copy=False)
        self._columns[name] = np.require(column, requirements=["C", "W"])

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        """Return the number of columns, as for any mapping. `size` is the number of rows."""
        return len(self._names())

    def _names(self) -> dict[str, None]:
        masks = map(mask_name, self.views)
        return dict.fromkeys([*self.tape.columns, *self.views, *masks, *self._columns])

    @property
    def env_step_ids(self) -> np.ndarray:
        """With several agents, a number for each row that is the same for one step of one copy."""
        seats = len(self.agents)
        return self["env_step"] * (self.tape.lanes // seats) + self.lanes // seats

    @property
    def env_steps(self) -> int:
        """The number of env steps that the rows come from."""
        return len(np.unique(self.env_step_ids)) if self.agents else self.size

    def numeric_columns(self) -> dict[str, np.ndarray]:
        """Return the columns that could go into a tensor, apart from views and a model's state."""
        skipped = {"state", *self.views, *map(mask_name, self.views)}
        names = (name for name in self.tape.columns | self._columns if name not in skipped)
        columns = {name: self[name] for name in names}
        return {n: x for n, x in columns.items() if getattr(x.dtype, "kind", "f") in "fiub"}

    def portable(self, state: View | None) -> "Batch":
        """Return a copy for another process: the numeric columns, and the rows that views read."""
        batch, tape = copy(self), copy(self.tape)
        tape.columns, tape.final_obs = (
            {name: tape.columns[name] for name in self._viewed(state)},
            {},
        )
        batch.tape, batch.team, batch._columns = tape, (), self.numeric_columns()
        return batch

    def for_replay(self, obs_on_host: bool) -> "Batch":
        """Return the batch in the form that the replay buffer takes."""
        return self

    def detach(self, state: View | None) -> None:
        """Copy all that it can read, so that the tapes may be written again."""
        self._columns |= self.numeric_columns()
        self._bootstrap_rows = self.bootstrap_rows()
        self.tape = self.tape.snapshot(self._viewed(state))
        self.team = [s._replace(tape=s.tape.snapshot(s.tape.columns)) for s in self.team]

    def _viewed(self, state: View | None) -> set[str]:
        return {"age", *(view.column for view in (*self.views.values(), state) if view)}

    def look_up(self, view: View, index: np.ndarray | slice = slice(None)) -> Lookup:
        age = self.tape.columns["age"][self._slots[index]]
        return look_up(self.tape, view, self.lanes[index], self.rows[index], age)

    def chunks(self, length: int) -> np.ndarray:
        """[chunks, length]: runs of one lane's rows, with -1 after the end of a lane."""
        return chunk_table(self._position, length)

    def next_values(
        self, value: Any, views: Mapping[str, View], value_of: Callable[[Any], Any]
    ) -> Any:
        """Return the value after each row, given each row's own.

        For the bootstrap rows, `value_of` is called on the model's inputs with these views.
        """
        ends, next_obs = self.bootstrap_rows()
        next_value = value + 0  # a copy
        next_value[:-1] = value[1:]
        if len(ends):
            after = self.lanes[ends], self.rows[ends] + 1, next_obs, self["age"][ends] + 1
            next_value[ends] = value_of(acting_inputs(self.tape, views, *after))
        next_value[self["terminated"]] = 0
        return next_value

    def terminations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the terminated rows and their final observations, if the env keeps them."""
        ends = self["terminated"].nonzero()[0]
        finals = [self.tape.final_obs[self.lanes[end], self.rows[end]] for end in ends]
        return ends, np.reshape(finals, (len(ends), *self["obs"].shape[1:]))

    def bootstrap_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that bootstrap from outside the batch, and their next observations.

        Those are truncated rows and each lane's last row, unless terminated.
        """
        if self._bootstrap_rows is not None:
            return self._bootstrap_rows
        ends = ((self._lane_ends | self["truncated"]) & ~self["terminated"]).nonzero()[0]
        lanes, rows = self.lanes[ends], self.rows[ends]
        next_obs = self.tape.columns["obs"].take(self.tape.slots(lanes, rows + 1), axis=0)
        for index in self["truncated"][ends].nonzero()[0] if self.tape.final_obs else ():
            next_obs[index] = self.tape.final_obs[lanes[index], rows[index]]
        return ends, next_obs


_MOST_LANES, _MOST_STEPS = 32, 600


def batch_layout(batch: Batch, sequence_length: int | None) -> dict[str, Any]:
    """Describe the first lanes of a batch: their lengths, and where episodes and fragments end."""
    ends = {
        "terminated": batch["terminated"],
        "truncated": batch["truncated"] & ~batch["terminated"],
        "cut": batch["last"] & ~batch.episode_ends,
    }
    starts = (np.cumsum(batch.counts) - batch.counts).tolist()
    lanes = []
    for start, count in zip(starts, batch.counts[:_MOST_LANES].tolist(), strict=False):
        shown = slice(start, start + min(count, _MOST_STEPS))
        marks = {kind: (np.flatnonzero(flags[shown]) + 1).tolist() for kind, flags in ends.items()}
        lanes.append({"steps": min(count, _MOST_STEPS), **marks})
    return {
        "rows": batch.size,
        "env_copies": len(batch.counts),
        "longest": int(batch.counts.max()),
        "sequence_length": sequence_length,
        "lanes": lanes,
    }
