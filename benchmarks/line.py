"""A goal env with a sparse reward: 41 cells in a line, of which only the goal pays 0."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

CELLS = 41


class Line(gym.Env[Any, Any]):
    """It starts in the middle, and ends at the goal. Give it a horizon."""

    def __init__(self) -> None:
        cell = spaces.Box(0, CELLS - 1, (1,))
        self.observation_space = spaces.Dict(
            observation=cell, achieved_goal=cell, desired_goal=cell
        )
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = CELLS // 2
        self._goal = (self._place + self.np_random.integers(1, CELLS)) % CELLS
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._place = min(max(self._place + 2 * int(action) - 1, 0), CELLS - 1)
        is_there = bool(self._place == self._goal)
        return self._observe(), is_there - 1.0, is_there, False, {"is_success": is_there}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def _observe(self) -> dict[str, np.ndarray]:
        place, goal = (np.array([cell], np.float32) for cell in (self._place, self._goal))
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}
