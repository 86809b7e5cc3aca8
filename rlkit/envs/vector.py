"""The one protocol through which the sampler steps envs.

A lane is one env copy. Episodes restart by themselves, and a restart is never a step.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlkit.errors import TrainingError


class Outcome(NamedTuple):
    """What one step did. The arrays have one entry for each lane that was told to act."""

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_obs: dict[int, np.ndarray]
    """By lane, the last observation of each episode that was truncated."""
    final_info: dict[int, dict[str, Any]]
    """By lane, the last info of each episode that ended, if infos were asked for."""
    lost: Sequence[int] = ()
    """Lanes whose envs were replaced. They took no step, and now start new episodes."""


class Lanes(Protocol):
    obs: np.ndarray
    """[lanes, ...]: the stored observation that each ready lane acts on next."""
    ready: np.ndarray
    """[lanes]: false for a lane that will spend the next step restarting."""

    @property
    def restarts(self) -> int | None:
        """How many workers have been replaced, or None where there are none."""

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Outcome:
        """Step these ready `lanes`, in ascending order, with actions as the model sampled them."""

    def close(self) -> None: ...


class BadStepError(TrainingError):
    """An env returned something unusable. The sampler adds when."""

    def __init__(self, lane: int | None, problem: str) -> None:
        super().__init__(lane, problem)
        self.lane, self.problem = lane, problem

    def __str__(self) -> str:
        where = "the vector env" if self.lane is None else f"env copy {self.lane}"
        return f"In {where}, {self.problem}."
