"""Two small tasks that cannot be solved without memory."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def cartpole_no_velocity() -> gym.Env[Any, Any]:
    """CartPole-v1, showing only the cart's position and the pole's angle."""
    env = gym.make("CartPole-v1", disable_env_checker=True)
    full: Any = env.observation_space
    seen = spaces.Box(full.low[::2], full.high[::2])
    return gym.wrappers.TransformObservation(env, lambda obs: obs[::2], seen)


class Recall(gym.Env[Any, Any]):
    """Shows one of `cues` symbols, and `delay` steps later pays 1 for naming it.

    The observation is the cue one-hot on the first step, and a flag on the last. Guessing earns
    1 / cues.
    """

    def __init__(self, delay: int = 12, cues: int = 2) -> None:
        self.observation_space = spaces.Box(0, 1, (cues + 1,))
        self.action_space = spaces.Discrete(cues)
        self._delay, self._cues = delay, cues

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._cue, self._step = self.np_random.integers(self._cues), 0
        return self._observe(), {}

    def step(self, action: int) -> Any:
        asked = self._step == self._delay
        self._step += 1
        return self._observe(), float(asked and action == self._cue), asked, False, {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self._cues + 1, np.float32)
        observation[self._cue] = self._step == 0
        observation[-1] = self._step == self._delay
        return observation
