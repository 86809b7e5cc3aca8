"""A draw as the `transform_draw` hook gets it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rlkit.data.replay import ReplayBuffer, Windows
from rlkit.data.sequences import BURN_IN, SEQUENCE, Columns, DrawnSequences
from rlkit.data.views import View, mask_name
from rlkit.envs.spaces.observations import ObservationCodec


class DrawnSteps:
    """A draw in NumPy arrays, for `transform_draw`. Changing it does not change the buffer.

    Each row is a window of up to `algorithm.n_step` steps. A `shift` counts steps from its first,
    and is one number or an array [rows, ...].
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        windows: Windows,
        rows: dict[str, np.ndarray],
        next_rows: dict[str, np.ndarray],
        views: Mapping[str, View],
        codec: ObservationCodec,
        sequences: DrawnSequences | None,
    ) -> None:
        self._buffer, self._starts, self._codec = buffer, windows.starts, codec
        self._obs_views = [name for name, view in views.items() if view.column == "obs"]
        self.size = len(windows.starts)
        self.rows, self.next_rows = rows, next_rows
        """As in a `Draw`, without `reward` and `terminated`."""
        self.lengths = windows.lengths.copy()
        self.lengths.flags.writeable = False
        self.rewards = windows.rewards
        """[rows, n_step], before `env.normalize_reward`."""
        is_last = np.arange(self.rewards.shape[1]) == self.lengths[:, None] - 1
        self.terminated = is_last & ~windows.goes_on[:, None]
        """[rows, n_step]. A window is cut after its first termination."""
        self.histories = np.arange(self.size) if sequences is None else sequences.histories()
        """A number for each row. Rows share one if a memory reads them in one run, as steps of one
        episode, and `set_observed` then has to give them the same value."""
        self._sequences, self._edits = sequences, list[tuple[str, np.ndarray, np.ndarray]]()
        del rows["reward"], rows["terminated"]

    @cached_property
    def episode(self) -> tuple[np.ndarray, np.ndarray]:
        """The shifts of the first and the last observation that the buffer has of each episode.

        The last is what its latest step led to, so that shift is at least 1.
        """
        return self._buffer.episode_span(self._starts)

    def column(self, name: str, shift: Any = 0) -> np.ndarray:
        """Return a stored column. Only `obs` and `age` exist for an episode's last observation."""
        per_row = (slice(None), *[None] * (np.ndim(shift) - 1))
        first, last = (bound[per_row] for bound in self.episode)
        if ((shift < first) | (shift > last - (name not in ("obs", "age")))).any():
            raise IndexError(f"A shift of '{name}' is outside what the buffer has of its episode.")
        return self._buffer.tape.columns[name][self._buffer.shifted(self._starts[per_row], shift)]

    def observed(self, key: str, shift: Any = 0) -> np.ndarray:
        """Return one entry of a stored Dict observation, as the env gave it."""
        obs = self.column("obs", shift)
        values = self._codec.entry(obs.reshape(-1, obs.shape[-1]), key)
        return values.reshape(*obs.shape[:-1], *values.shape[1:])

    def set_observed(self, key: str, values: Any, where: np.ndarray) -> None:
        """Replace that entry in all observations of the rows `where`, with one value for each.

        A memory sees it in the steps before them too, and does without the state that it stored.
        """
        if not len(where := np.arange(self.size)[where]):
            return
        self._edits.append((key, np.array(values), where))
        for rows in (self.rows, self.next_rows):
            self._set(rows, "", key, values, where)

    def _set(self, rows: Columns, prefix: str, key: str, values: Any, where: np.ndarray) -> None:
        for name in rows.keys() & {prefix + name for name in ("obs", *self._obs_views)}:
            chosen = rows[name][where]
            frames = chosen.shape[1] if chosen.ndim > 2 else 1
            flat = chosen.reshape(-1, chosen.shape[-1])
            self._codec.set_entry(flat, key, np.repeat(values, frames, axis=0))
            if name != f"{prefix}obs":
                chosen[~rows[mask_name(name)][where]] = 0
            rows[name][where] = chosen

    def _edit(self, sequences: Columns) -> None:
        """Do to the steps that a memory reads what `set_observed` has done to the rows."""
        assert self._sequences is not None
        first = 0
        for prefix in (x for x in (BURN_IN, SEQUENCE) if f"{x}age" in sequences):
            age = sequences[f"{prefix}age"]
            steps, first = np.arange(first, first + len(age))[:, None], first + len(age)
            histories = self._sequences.histories_at(steps, age).ravel()
            for key, values, where in self._edits:
                edited, rows = np.unique(self.histories[where], return_index=True)
                if len(cells := np.isin(histories, edited).nonzero()[0]):
                    own = values[rows[edited.searchsorted(histories[cells])]]
                    self._set(sequences, prefix, key, own, cells)
                    # The stored state holds the old value, so the episode seems to start here.
                    age.flat[cells] = np.minimum(age, steps).flat[cells]

    def _outcome(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the windows' rewards and lengths, and whether their episodes go on."""
        steps = np.arange(self.rewards.shape[1])
        ends = self.terminated & (steps < self.lengths[:, None])
        goes_on = ~ends.any(1)
        lengths = np.where(goes_on, self.lengths, ends.argmax(1) + 1)
        rewards = np.where(steps < lengths[:, None], self.rewards, 0).astype(np.float32)
        self.rows["reward"], self.rows["terminated"] = rewards[:, 0].copy(), ends[:, 0].copy()
        return rewards, lengths, goes_on
