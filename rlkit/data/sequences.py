"""Draws for a model with memory: runs of one lane's steps, each after a burn-in.

A draw still has a row for each of its steps, so an algorithm need not know. What the model needs
to arrive at those rows travels beside their columns, under the names below.
"""

from collections.abc import Callable, Mapping

import numpy as np

from rlkit.data.replay import ReplayBuffer
from rlkit.data.views import View
from rlkit.planning.replay import ReplayPlan

SEQUENCE, BURN_IN = "sequence/", "burn_in/"
POSITION, STORED_STATE = "sequences/position", "sequences/state"

Columns = dict[str, np.ndarray]


class DrawnSequences:
    """Sequences drawn from the replay buffer, with the steps that warm up the memory."""

    def __init__(
        self, buffer: ReplayBuffer, plan: ReplayPlan, size: int, rng: np.random.Generator
    ) -> None:
        """They have `size` steps in all."""
        assert plan.sequence_length is not None
        self._buffer, self._burn_in, self._length = buffer, plan.burn_in, plan.sequence_length
        self.firsts = buffer.choose(rng.random(-(-size // self._length)))
        places = np.arange(size)
        self.owner, step = np.divmod(places, self._length)
        """Each step's sequence. The last sequence has as many steps as the draw lacks."""
        # A last observation is no step, and a sequence may run past the newest. Others stand in,
        # from any sequence, so that a step's odds do not depend on what came of it.
        is_step = buffer.has_step(self.firsts[self.owner], step)
        self.repeats = int(np.count_nonzero(~is_step))
        places[~is_step] = rng.choice(places[is_step], self.repeats)
        self.owner, step = self.owner[places], step[places]
        self.steps = buffer.shifted(self.firsts[self.owner], step)

        seats = np.arange(plan.agents_per_step)
        self._starts = (self.firsts[:, None] + seats).ravel()
        in_time = step * len(self.firsts) + self.owner
        self._position = (in_time[:, None] * len(seats) + seats).ravel()

    @property
    def burn_in_steps(self) -> int:
        """Those that are of the same episode as their sequence's first step."""
        return int(self._buffer.tape.columns["age"][self.firsts].clip(max=self._burn_in).sum())

    def histories(self) -> np.ndarray:
        """Return for each of the draw's rows a number for its sequence and its episode."""
        steps = np.arange(self._length)[:, None]
        age = self._buffer.tape.columns["age"][self._buffer.shifted(self._starts, steps)]
        return self.histories_at(self._burn_in + steps, age).ravel()[self._position]

    def histories_at(self, steps: np.ndarray, age: np.ndarray) -> np.ndarray:
        """Return those numbers for [steps, sequences], counted from the start of the burn-in."""
        return (steps - age) * len(self._starts) + np.arange(len(self._starts))

    def columns(
        self,
        views: Mapping[str, View],
        state: View,
        ahead: np.ndarray,
        n_step: int,
        edit: Callable[[Columns], None] | None,
    ) -> tuple[Columns, Columns]:
        """Return the sequence columns of the draw's rows, and of those `ahead` of them."""
        buffer, starts, count = self._buffer, self._starts, len(self._starts)
        trail = np.arange(-state.history, 0) - self._burn_in
        shared = {
            STORED_STATE: buffer.tape.columns["state"][buffer.shifted(starts[:, None], trail)]
        }
        if self._burn_in:
            shared |= self._read(BURN_IN, np.arange(-self._burn_in, 0), views)
        later = self._read(SEQUENCE, np.arange(self._length + n_step), views)
        if edit is not None:
            edit(shared | later)
        now = {n: x[: len(x) // (self._length + n_step) * self._length] for n, x in later.items()}
        return (
            shared | now | {POSITION: self._position},
            shared | later | {POSITION: self._position + ahead * count},
        )

    def _read(self, prefix: str, shifts: np.ndarray, views: Mapping[str, View]) -> Columns:
        slots = self._buffer.shifted(self._starts, shifts[:, None])
        columns = self._buffer.read(slots.ravel(), views, whole=False)
        columns["age"] = columns["age"].reshape(slots.shape)
        return {prefix + name: column for name, column in columns.items()}


def side_by_side(first: Columns, second: Columns) -> Columns:
    """Join the rows of two draws, and their sequences. Only the first one's columns are kept."""
    counts = [len(rows[STORED_STATE]) for rows in (first, second)]

    def joined(name: str, *parts: np.ndarray) -> np.ndarray:
        if name == POSITION:
            (early, left), (late, right) = map(np.divmod, parts, counts)
            return np.r_[early, late] * sum(counts) + np.r_[left, counts[0] + right]
        if not name.startswith((SEQUENCE, BURN_IN)):
            return np.concatenate(parts)
        if name in (f"{SEQUENCE}age", f"{BURN_IN}age"):
            return np.concatenate(parts, 1)
        row = parts[0].shape[1:]
        by_time = [x.reshape(len(x) // n, n, *row) for x, n in zip(parts, counts, strict=True)]
        return np.concatenate(by_time, 1).reshape(sum(map(len, parts)), *row)

    return {name: joined(name, column, second[name]) for name, column in first.items()}
