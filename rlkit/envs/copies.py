"""Separate envs, stepped one after another. Any of them can wait while the others go on."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.spaces import ObservationCodec
from rlkit.envs.vector import Outcome
from rlkit.errors import TrainingError


class Copies:
    def __init__(
        self, make: Callable[[], gym.Env[Any, Any]], seeds: Sequence[int], codec: ObservationCodec
    ) -> None:
        self._codec = codec
        self.obs = np.zeros((len(seeds), *codec.shape), codec.dtype)
        self.ready = np.ones(len(seeds), bool)
        with ExitStack() as opened:
            self._envs = [opened.enter_context(make()) for _ in seeds]
            for lane, seed in enumerate(seeds):
                self._store(lane, self._envs[lane].reset(seed=seed)[0])
            self._opened = opened.pop_all()

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Outcome:
        rewards = np.empty(len(lanes))
        terminations, truncations = np.zeros(len(lanes), bool), np.zeros(len(lanes), bool)
        final_obs = {}
        # Python ints pass an env's own `action_space.contains` several times faster.
        each_action = (
            actions.tolist() if actions.ndim == 1 and actions.dtype.kind == "i" else actions
        )
        for index, (lane, action) in enumerate(zip(lanes.tolist(), each_action, strict=True)):
            env = self._envs[lane]
            observation, rewards[index], terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                terminations[index], truncations[index] = terminated, truncated
                if not terminated:
                    self._store(lane, observation)
                    final_obs[lane] = self.obs[lane].copy()
                observation = env.reset()[0]
            self._store(lane, observation)
        return Outcome(rewards, terminations, truncations, final_obs)

    def close(self) -> None:
        self._opened.close()

    def _store(self, lane: int, observation: Any) -> None:
        try:
            self.obs[lane] = self._codec.encode(observation)
        except ValueError as error:
            raise TrainingError(f"In env copy {lane}, {error}.") from None
