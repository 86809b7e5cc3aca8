"""The one protocol through which the sampler steps envs.

A lane is one env copy. Episodes restart by themselves, and a restart is never a step.
"""

from typing import NamedTuple, Protocol

import numpy as np


class Outcome(NamedTuple):
    """What one step did. The arrays have one entry for each lane that acted."""

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_obs: dict[int, np.ndarray]
    """By lane, the last observation of each episode that was truncated."""


class Lanes(Protocol):
    obs: np.ndarray
    """[lanes, ...]: the observation that each ready lane acts on next."""
    ready: np.ndarray
    """[lanes]: false for a lane that will spend the next step restarting."""

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Outcome:
        """Step these ready `lanes`, which are in ascending order."""

    def close(self) -> None: ...
