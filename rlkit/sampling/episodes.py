"""Returns and lengths of the episodes in flight, and of the latest finished ones."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from rlkit.envs.vector.base import StepResult
from rlkit.plugins.metrics import EPISODE_WINDOW

Value = TypeVar("Value")


@dataclass(frozen=True)
class Episode:
    """A finished episode, as callbacks see it."""

    lane: int
    total_reward: float
    length: int
    terminated: bool
    info: dict[str, Any]
    """What the env's last step returned."""
    agent: Any = None
    """Its name, in an env with several."""


def policy_prefix(policy: str) -> str:
    return f"policy/{policy}/"


def under_policy(policy: str, metrics: Mapping[str, Value]) -> dict[str, Value]:
    return {policy_prefix(policy) + name: value for name, value in metrics.items()}


class Episodes:
    def __init__(
        self, lanes: int, on_end: Callable[[Episode], None] | None, agents: tuple[Any, ...] = ()
    ) -> None:
        self.finished = 0
        self._agents = agents or (None,)
        self.age = np.zeros(lanes, np.int32)
        """Steps that each lane has taken in its current episode."""
        self._return = np.zeros(lanes)
        self._returns: deque[float] = deque(maxlen=EPISODE_WINDOW)
        self._lengths: deque[int] = deque(maxlen=EPISODE_WINDOW)
        self._on_end = on_end
        self._held: list[tuple[list[float], list[int], Sequence[Episode]]] | None = None

    def record(self, lanes: np.ndarray, result: StepResult) -> None:
        self.age[lanes] += 1
        self._return[lanes] += result.reward
        ended = result.terminated | result.truncated
        finished = lanes[ended]
        if not len(finished):
            return
        returns, lengths = self._return[finished].tolist(), self.age[finished].tolist()
        self.finished += len(finished)
        self.restart(finished)
        episodes = []
        if self._on_end is not None:
            ends = finished.tolist(), returns, lengths, result.terminated[ended].tolist()
            for lane, total, length, terminated in zip(*ends, strict=True):
                agent = self._agents[lane % len(self._agents)]
                info = result.final_info.get(lane, {})
                episodes.append(Episode(lane, total, length, terminated, info, agent))
        self.score(returns, lengths, episodes)

    def credit(self, lanes: np.ndarray, reward: np.ndarray) -> None:
        """For a lane between two episodes. It counts in the next, so that the mean is right."""
        self._return[lanes] += reward

    def adopt(self, episodes: list[Episode], first_lane: int) -> None:
        """Take in episodes that were played elsewhere, on lanes that start here at `first_lane`."""
        self.finished += len(episodes)
        here = [replace(episode, lane=first_lane + episode.lane) for episode in episodes]
        self.score([each.total_reward for each in here], [each.length for each in here], here)

    def score(
        self, returns: list[float], lengths: list[int], episodes: Sequence[Episode] = ()
    ) -> None:
        """Count finished episodes in the statistics, and show the listener any `episodes`."""
        if self._held is not None:
            self._held.append((returns, lengths, episodes))
            return
        self._returns.extend(returns)
        self._lengths.extend(lengths)
        if self._on_end is not None:
            for episode in episodes:
                self._on_end(episode)

    def hold(self) -> None:
        """From now on, episodes are scored only by `release`."""
        self._held = []

    def release(self) -> None:
        held, self._held = self._held or [], None
        try:
            for arguments in held:
                self.score(*arguments)
        finally:
            self.hold()

    def restart(self, lanes: np.ndarray | slice) -> None:
        self.age[lanes] = 0
        self._return[lanes] = 0

    @property
    def has_listener(self) -> bool:
        return self._on_end is not None

    @property
    def return_mean(self) -> float | None:
        return fmean(self._returns) if self._returns else None

    def metrics(self) -> dict[str, float]:
        if not self._returns:
            return {}
        return {
            "episode/return_mean": fmean(self._returns),
            "episode/length_mean": fmean(self._lengths),
        }

    def state_dict(self) -> dict[str, Any]:
        return {"returns": list(self._returns), "lengths": list(self._lengths)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._returns = deque(state["returns"], EPISODE_WINDOW)
        self._lengths = deque(state["lengths"], EPISODE_WINDOW)
