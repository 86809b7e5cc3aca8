"""A window on the tape."""

from collections.abc import Iterator, Mapping

import numpy as np

from rlkit.data.tape import Tape


class Batch(Mapping[str, np.ndarray]):
    """Rows `start[lane]` to `start[lane] + counts[lane]` of every lane, lane after lane.

    A column is copied from the tape when it is first read, so a batch is good until the tape is
    written again. Besides the tape's columns it has `lane`, and `last`, which marks the end of
    each trajectory: an episode's end, a fragment cut, or the lane's last row.
    """

    def __init__(
        self,
        tape: Tape,
        start: np.ndarray,
        counts: np.ndarray,
        fragment_length: int | None = None,
        surplus: int = 0,
    ) -> None:
        self.tape = tape
        self.counts = counts
        self.size = int(counts.sum())
        self.surplus = surplus
        """Steps that were taken for this batch and did not fit."""
        self.lanes = np.repeat(np.arange(tape.lanes), counts)
        position = np.arange(self.size) - np.repeat(np.cumsum(counts) - counts, counts)
        self.rows = start[self.lanes] + position
        self._slots = tape.slots(self.lanes, self.rows)
        self._columns: dict[str, np.ndarray] = {"lane": self.lanes}
        self._lane_ends = position + 1 == counts[self.lanes]
        cuts = self._lane_ends
        if fragment_length is not None:
            cuts = cuts | ((position + 1) % fragment_length == 0)
        self.longest_fragment = int(np.diff(np.flatnonzero(cuts), prepend=-1).max())
        self.episode_ends: np.ndarray = self["terminated"] | self["truncated"]
        self._columns["last"] = cuts | self.episode_ends

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self.tape.columns[name].take(self._slots, axis=0)
        return self._columns[name]

    def __setitem__(self, name: str, column: np.ndarray) -> None:
        self._columns[name] = column

    def __iter__(self) -> Iterator[str]:
        return iter({**self.tape.columns, **self._columns})

    def __len__(self) -> int:
        """The number of columns, as for any mapping. `size` is the number of rows."""
        return len({**self.tape.columns, **self._columns})

    def loose_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that need a bootstrap from outside the batch, and the observations they led to.

        Those are truncated rows and each lane's last row, unless terminated.
        """
        ends = np.flatnonzero((self._lane_ends | self["truncated"]) & ~self["terminated"])
        lanes, rows = self.lanes[ends], self.rows[ends]
        next_obs = self.tape.columns["obs"][self.tape.slots(lanes, rows + 1)]
        for index in np.flatnonzero(self["truncated"][ends]):
            next_obs[index] = self.tape.final_obs[lanes[index], rows[index]]
        return ends, next_obs
