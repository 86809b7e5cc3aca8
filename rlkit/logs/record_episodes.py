"""Numbers a recording's episodes and steps, and marks how each episode ends."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(slots=True)
class Piece:
    """Successive rows of one episode."""

    episode: int
    first_step: int
    obs: np.ndarray
    outcomes: np.ndarray | None
    """[rows, values]: the action, the reward and the propensity. None for a final observation."""
    terminated: bool = False
    truncated: bool = False
    """How the episode ends, if it does so at the last of these rows."""


@dataclass
class OpenEpisode:
    """An episode that has not ended. Its latest piece is held back, in case it is the last."""

    number: int
    steps: int = 0
    next_obs: np.ndarray | None = None
    next_age: int = 0
    latest: Piece | None = None
    is_held: bool = False
    is_overdue: bool = False
    """Whether the piece that is held has missed a write."""


class RecordEpisodes:
    """The open episodes, by the caller's keys, and the pieces that are `ready` to be written."""

    def __init__(self, rows: int = 0, count: int = 0) -> None:
        self.rows, self.count = rows, count
        """The rows that have been made ready so far, and the episodes that have begun."""
        self.open: dict[Hashable, OpenEpisode] = {}
        self.ready: list[Piece] = []

    @property
    def has_unwritten_rows(self) -> bool:
        return bool(self.ready) or any(own.is_held for own in self.open.values())

    def add(self, key: Hashable, obs: np.ndarray, outcomes: np.ndarray) -> OpenEpisode:
        if key not in self.open:
            self.count += 1
            self.open[key] = OpenEpisode(self.count - 1)
        self._release(own := self.open[key])
        piece, steps = Piece(own.number, own.steps, obs, outcomes), own.steps + len(obs)
        own.latest, own.steps, own.is_held, own.is_overdue = piece, steps, True, False
        return own

    def finish(self, key: Hashable, terminated: bool) -> None:
        """Mark the episode's last step, or if that has been let go, the row that follows it."""
        own, marks = self.open[key], (terminated, not terminated)
        if own.latest is not None and own.is_held:
            (own.latest.terminated, own.latest.truncated), marks = marks, (False, False)
            self._release(own)
        del self.open[key]
        if own.next_obs is not None and (any(marks) or not terminated):
            final = Piece(own.number, own.steps, own.next_obs[None], None, *marks)
            own.latest, own.is_held = final, True
            self._release(own)

    def finish_all(self) -> None:
        for key in list(self.open):
            self.finish(key, terminated=False)

    def release(self, only_overdue: bool = False) -> None:
        for own in self.open.values():
            if own.is_overdue or not only_overdue:
                self._release(own)
            own.is_overdue = True

    def state_dict(self) -> dict[str, Any]:
        self.release()
        unfinished = [[own.number, own.steps, own.next_obs] for own in self.open.values()]
        return {"rows": self.rows, "episodes": self.count, "open": unfinished}

    def _release(self, own: OpenEpisode) -> None:
        if own.latest is not None and own.is_held:
            rows = self.rows + len(own.latest.obs)
            # With no call between these, an interrupt cannot have a piece released twice.
            self.ready += [own.latest]
            own.is_held, self.rows = False, rows
