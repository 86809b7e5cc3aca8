"""Self-play's pool: past versions of the policy, and the odds of meeting each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from rlkit.config.schema import SelfPlay

CURRENT = -1
"""In place of a snapshot's step, for the policy as it is now."""

_GAMES_REMEMBERED, _LEAST_PRIORITY = 100, 1e-4


@dataclass
class Snapshot:
    """A past version of the policy, kept as an opponent."""

    weights: Mapping[str, Tensor]
    """On the CPU, and never changed."""
    score: float = 0.5
    """The learner's against it of late, where a win is 1 and a draw a half."""
    games: int = 0


class Pool:
    """The snapshots that self-play draws its opponents from."""

    def __init__(self, config: SelfPlay) -> None:
        self._config = config
        self.snapshots: dict[int, Snapshot] = {}
        """By the steps that each had been trained on, oldest first."""

    def odds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the opponents, and their probabilities.

        A priority is the square of what the learner's score falls short of 1, as in prioritized
        fictitious self-play.
        """
        config, members = self._config, np.array([CURRENT, *self.snapshots])
        if not self.snapshots:
            return members, np.ones(1)
        hardness = np.array([(1 - s.score) ** 2 + _LEAST_PRIORITY for s in self.snapshots.values()])
        past = config.uniform / len(hardness) + config.prioritized * hardness / hardness.sum()
        shares = np.array([config.current, *past])
        return members, shares / shares.sum()

    def note(self, results: Iterable[tuple[int, float]]) -> None:
        for member, score in results:
            if snapshot := self.snapshots.get(member):
                snapshot.games += 1
                snapshot.score += (score - snapshot.score) / min(
                    snapshot.games + 1, _GAMES_REMEMBERED
                )

    def offer(self, model: nn.Module, steps: int) -> None:
        """Take a snapshot if one is due. A full pool is thinned where it is densest."""
        size, every = self._config.pool_size, self._config.snapshot_every
        if not size or (self.snapshots and steps // every <= max(self.snapshots) // every):
            return
        weights = {name: x.detach().cpu().clone() for name, x in model.state_dict().items()}
        self.snapshots[steps] = Snapshot(weights)
        if len(self.snapshots) > size:
            marks = np.array([0, *self.snapshots])
            del self.snapshots[int(marks[1 + np.argmin(marks[2:] - marks[:-2])])]

    def state_dict(self) -> dict[int, dict[str, Any]]:
        return {steps: dict(vars(snapshot)) for steps, snapshot in self.snapshots.items()}

    def load_state_dict(self, state: Mapping[int, Mapping[str, Any]]) -> None:
        """Restore the pool.

        An entry without weights keeps those that the pool already has for it.
        """
        known = {steps: {"weights": each.weights} for steps, each in self.snapshots.items()}
        self.snapshots = {s: Snapshot(**{**known.get(s, {}), **own}) for s, own in state.items()}
