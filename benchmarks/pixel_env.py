"""An env with Atari's observations that costs nothing, as `benchmarks.pixel_env:Pixels-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np


class Pixels(gym.Env[Any, Any]):
    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)
    _screens = np.random.default_rng(0).integers(0, 256, (16, 4, 84, 84), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._screens[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        screen = self._screens[self._steps % len(self._screens)]
        return screen, float(action == 0), self._steps == 200, False, {}


gym.register("Pixels-v0", f"{__name__}:Pixels")
