"""A task in which the most reward comes with too much cost."""

from typing import Any

import gymnasium as gym
import numpy as np

_STEPS = 50


class RoughRoad(gym.Env[np.ndarray, np.ndarray]):
    """Each step pays the speed, and costs the road's roughness times the square of the speed.

    The roughness is drawn anew from [0, 1] and is observed, with the share of the episode that is
    left. At full speed an episode earns 50 and costs 25 on average.
    """

    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._left = _STEPS
        return self._next_stretch(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        speed = float(action[0])
        info = {"cost": self._roughness * speed**2}
        self._left -= 1
        return self._next_stretch(), speed, self._left == 0, False, info

    def _next_stretch(self) -> np.ndarray:
        self._roughness = self.np_random.random()
        return np.array([self._roughness, self._left / _STEPS], np.float32)
