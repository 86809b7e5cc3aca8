"""A goal env that cannot be solved without hindsight."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BitFlip(gym.Env[Any, Any]):
    """The bit-flipping goal env.

    Each action flips one bit. A step costs 1 until they match the goal, within `bits` steps.

    It is the task of arXiv:1707.01495, with a random start and a random goal.
    """

    def __init__(self, bits: int = 15) -> None:
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)
        self._count = bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._bits, self._goal = self.np_random.integers(2, size=(2, self._count), dtype=np.int8)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> Any:
        self._bits[action] ^= 1
        self._steps += 1
        reward = float(self.compute_reward(self._bits, self._goal, {}))
        is_over = self._steps == self._count
        return self._observe(), reward, reward == 0, is_over, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1)

    def _observe(self) -> dict[str, np.ndarray]:
        bits = self._bits.copy()
        return {"observation": bits, "achieved_goal": bits, "desired_goal": self._goal}
