"""The batch: a window on the tape."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from rlkit.data.tape import IS_STEP, Tape, take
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
    firsts: np.ndarray
    """For each row, the number in the batch of its lane's first."""
    lasts: np.ndarray
    lane_ends: np.ndarray
    cuts: np.ndarray
    longest_lane: int
    longest_fragment: int


@lru_cache(maxsize=2)
def layout_of(counts_as_bytes: bytes, fragment_length: int | None) -> Layout:
    """Batches mostly have the shape of the one before, and share these arrays."""
    counts = np.frombuffer(counts_as_bytes, np.int64)
    lanes = np.arange(len(counts)).repeat(counts)
    ends = counts.cumsum(dtype=np.int32)
    firsts, lasts = (ends - counts).astype(np.int32).repeat(counts), (ends - 1).repeat(counts)
    position = np.arange(len(lanes)) - firsts
    cuts = lane_ends = position + 1 == counts[lanes]
    if fragment_length is not None:
        cuts = cuts | ((position + 1) % fragment_length == 0)
    longest = int(counts.max())
    fragment = min(longest, fragment_length or longest)
    return Layout(lanes, position, firsts, lasts, lane_ends, cuts, longest, fragment)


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
        places: np.ndarray,
        counts: np.ndarray,
        layout: Layout,
        views: Mapping[str, View],
    ) -> None:
        """`places[i, lane]` is the row of that lane's step number i in the batch."""
        self.tape, self.places, self.counts, self.layout = tape, places, counts, layout
        self.views, self.lanes, self.size = views, layout.lanes, len(layout.lanes)
        self.longest_fragment, self._kinds = layout.longest_fragment, tape.kinds
        self._columns: dict[str, np.ndarray] = {}

    @cached_property
    def rows(self) -> np.ndarray:
        """The number on the tape of each of its rows."""
        return self.places[self.layout.position, self.lanes]

    @cached_property
    def episode_ends(self) -> np.ndarray:
        """Where the env ended an episode, whatever callbacks have made of the flags."""
        columns = self.tape.columns
        return columns["terminated"][self._slots] | columns["truncated"][self._slots]

    @cached_property
    def _slots(self) -> np.ndarray:
        return self.tape.slots(self.lanes, self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self._read(name)
        return self._columns[name]

    def _read(self, name: str) -> np.ndarray:
        if name in self.tape.columns:
            return take(self.tape.columns[name], self._slots)
        if name == "lane":
            return self.lanes + 0  # a copy
        if name == "last":
            return self.layout.cuts | self.episode_ends
        base = name if name in self.views else name.removesuffix(mask_name(""))
        if base not in self.views:
            raise KeyError(f"There is no column '{name}'. There are: {', '.join(self)}.")
        lookup = self.look_up(self.views[base])
        return lookup.gather() if name == base else lookup.mask

    def __setitem__(self, name: str, values: Any) -> None:
        kind = self._kinds.get(name)
        is_wide = kind is not None and kind.dtype == np.float64
        column = as_column(name, values, self.size, np.float64 if is_wide else np.float32)
        if kind is not None:
            if column.shape[1:] != tuple(kind.shape):
                raise RowCountError(f"gave rows of '{name}' the new shape {column.shape[1:]}")
            column = column.astype(kind.dtype, copy=False)
        self._columns[name] = np.require(column, requirements=["C", "W"])

    def changed_views(self) -> list[str]:
        """Return the views and masks that were written to. Learners read those from the tape."""
        names = (x for name in self.views for x in (name, mask_name(name)) if x in self._columns)
        on_the_host = (name for name in names if isinstance(self._columns[name], np.ndarray))
        return [x for x in on_the_host if not np.array_equal(self._columns[x], self._read(x))]

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        """Return the number of columns, as for any mapping. `size` is the number of rows."""
        return len(self._names())

    def _names(self) -> dict[str, None]:
        masks = map(mask_name, self.views)
        stored = (name for name in self.tape.columns if name != IS_STEP)
        return dict.fromkeys([*stored, *self.views, *masks, "lane", "last", *self._columns])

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
        columns = {name: self[name] for name in self._names() if name not in skipped}
        return {n: x for n, x in columns.items() if getattr(x.dtype, "kind", "f") in "fiub"}

    def portable(self, state: View | None) -> "Batch":
        """Return a copy for another process: the numeric columns, and the rows that views read."""
        columns, batch, tape = self.numeric_columns(), copy(self), copy(self.tape)
        tape.columns = {name: tape.columns[name] for name in self._viewed(state)}
        batch.tape, batch.team, batch._columns = tape, (), columns
        return batch

    def for_replay(self, obs_on_host: bool) -> "Batch":
        """Return the batch in the form that the replay buffer takes."""
        return self

    def detach(self, state: View | None, for_replay: bool) -> None:
        """Copy all that it can read, so that the tapes may be written again."""
        self._columns |= self.numeric_columns()
        self._bootstrap_rows = self.bootstrap_rows()
        self.tape = self.tape.snapshot(self._viewed(state) | ({"obs"} if for_replay else set()))
        self.team = [seats.snapshot() for seats in self.team]

    def _viewed(self, state: View | None) -> set[str]:
        return {"age", IS_STEP, *(view.column for view in (*self.views.values(), state) if view)}

    def look_up(self, view: View, index: np.ndarray | slice = slice(None)) -> Lookup:
        age = self.tape.columns["age"][self._slots[index]]
        return look_up(self.tape, view, self.lanes[index], self.rows[index], age)

    def chunks(self, length: int) -> np.ndarray:
        """[chunks, length]: runs of one lane's rows, with -1 after the end of a lane."""
        return chunk_table(self.layout.position, length)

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

    def reached(self, index: Any = slice(None)) -> dict[str, np.ndarray]:
        """Return the `obs` and the `age` that these rows led to."""
        slots = self.tape.slots(self.lanes[index], self.rows[index] + 1)
        return {name: take(self.tape.columns[name], slots) for name in ("obs", "age")}

    def loose_ends(self) -> np.ndarray:
        """Return a mask of the truncated rows and each lane's last, unless terminated."""
        return (self.layout.lane_ends | self["truncated"]) & ~self["terminated"]

    def bootstrap_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that bootstrap from outside the batch, and their next observations."""
        if self._bootstrap_rows is not None:
            return self._bootstrap_rows
        ends = self.loose_ends().nonzero()[0]
        return ends, self.reached(ends)["obs"]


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
