"""An env that is all cost."""

import time
from typing import Any

import gymnasium as gym
import numpy as np


class Burning(gym.Env[Any, Any]):
    """Spends 1 ms of CPU time on every step. Sleeping would scale even on one core."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return np.zeros(4, np.float32), {}

    def step(self, action: Any) -> Any:
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            pass
        return np.zeros(4, np.float32), 0.0, False, False, {}
