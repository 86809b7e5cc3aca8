"""Separate envs, stepped one after another. Any of them can wait while the others go on."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.vector import BadStepError, Outcome


class Copies:
    restarts: int | None = None

    def __init__(
        self,
        make: Callable[[], gym.Env[Any, Any]],
        seeds: Sequence[int],
        info: EnvInfo,
        keep_infos: bool = False,
    ) -> None:
        codec = info.observations
        self._encode, self._decode = codec.encode, info.actions.decode_each
        self._asks_for_mask = info.has_mask_method and not codec.has_mask_key
        self._keep_infos = keep_infos
        self.obs = np.zeros((len(seeds), *codec.shape), codec.dtype)
        self.ready = np.ones(len(seeds), bool)
        with ExitStack() as opened:
            self._envs = [opened.enter_context(make()) for _ in seeds]
            for lane, seed in enumerate(seeds):
                self._store(lane, self._envs[lane].reset(seed=seed)[0])
            self._opened = opened.pop_all()

    def step(self, lanes: np.ndarray, actions: np.ndarray) -> Outcome:
        count = len(lanes)
        outcome = Outcome(np.empty(count), np.zeros(count, bool), np.zeros(count, bool), {}, {})
        rewards, each_action = outcome.reward, self._decode(actions)
        for index, lane in enumerate(lanes.tolist()):
            env = self._envs[lane]
            observation, reward, terminated, truncated, info = env.step(each_action[index])
            try:
                rewards[index] = reward
            except (TypeError, ValueError):
                if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "fiub":
                    raise BadStepError(lane, f"the reward {reward!r} is not a number") from None
                rewards[index] = np.asarray(reward).item()
            if terminated or truncated:
                outcome.terminated[index], outcome.truncated[index] = (
                    bool(terminated),
                    bool(truncated),
                )
                if self._keep_infos:
                    outcome.final_info[lane] = dict(info)
                if not terminated:
                    self._store(lane, observation)
                    outcome.final_obs[lane] = self.obs[lane].copy()
                observation = env.reset()[0]
            self._store(lane, observation)
        return outcome

    def close(self) -> None:
        self._opened.close()

    def _store(self, lane: int, observation: Any) -> None:
        mask = self._envs[lane].get_wrapper_attr("action_masks")() if self._asks_for_mask else None
        try:
            self.obs[lane] = self._encode(observation, mask)
        except ValueError as error:
            raise BadStepError(lane, str(error)) from None
