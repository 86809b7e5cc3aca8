"""A Gymnasium vector env, whose copies only step all together."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rlkit.envs.spaces import ObservationCodec
from rlkit.envs.vector import Outcome
from rlkit.errors import TrainingError


class Native:
    """Hides all three autoreset modes. Every ready lane must be given to every step."""

    def __init__(
        self, envs: VectorEnv[Any, Any, Any], seeds: list[int], codec: ObservationCodec
    ) -> None:
        self._envs = envs
        self._codec = codec
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.obs = np.zeros((len(seeds), *codec.shape), codec.dtype)
        self.ready = np.ones(len(seeds), bool)
        # A restarting lane needs a legal action too, though it ignores it.
        self._actions = np.array(envs.action_space.sample())
        seed: Any = seeds if isinstance(envs.unwrapped, SyncVectorEnv) else seeds[0]
        self._store(envs.reset(seed=seed)[0])

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Outcome:
        self._actions[lanes] = actions
        observations, reward, terminated, truncated, info = self._envs.step(self._actions.copy())
        self._store(observations)
        terminated = np.asarray(terminated, bool) & self.ready
        truncated = np.asarray(truncated, bool) & self.ready
        ended = terminated | truncated
        cut_short = np.flatnonzero(truncated & ~terminated).tolist()
        if self._mode is AutoresetMode.SAME_STEP:
            final_obs = {
                lane: self._codec.encode(info["final_obs"][lane]).astype(self._codec.dtype)
                for lane in cut_short
            }
        else:
            final_obs = {lane: self.obs[lane].copy() for lane in cut_short}
        outcome = Outcome(np.asarray(reward)[lanes], terminated[lanes], truncated[lanes], final_obs)
        if self._mode is AutoresetMode.NEXT_STEP:
            self.ready = ~ended
        elif self._mode is AutoresetMode.DISABLED and ended.any():
            self._store(self._envs.reset(options={"reset_mask": ended})[0])
        return outcome

    def close(self) -> None:
        self._envs.close()

    def _store(self, observations: Any) -> None:
        try:
            self.obs[:] = self._codec.encode_many(observations)
        except ValueError as error:
            raise TrainingError(f"In the vector env, {error}.") from None
