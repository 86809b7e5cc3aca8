"""An env that waits, as one does for a simulator in another process."""

import time
from typing import Any

import gymnasium as gym
import numpy as np


class Uneven(gym.Env[Any, Any]):
    """A step takes 1 to 50 ms and a reset 1 s. One step in a hundred ends its episode."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)

    def __init__(self) -> None:
        self.busy_spans: list[tuple[float, float]] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._observe_after(1.0), {}

    def step(self, action: Any) -> Any:
        observation = self._observe_after(self.np_random.uniform(0.001, 0.05))
        return observation, float(action), self.np_random.random() < 0.01, False, {}

    def _observe_after(self, seconds: float) -> np.ndarray:
        started = time.monotonic()
        time.sleep(seconds)
        self.busy_spans.append((started, time.monotonic()))
        return self.np_random.uniform(-1, 1, 4).astype(np.float32)
