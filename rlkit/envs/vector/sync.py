"""A vector env of separate copies, stepped in turn. Any of them can wait for the others."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import InfoReader
from rlkit.envs.vector.base import BadStepError, StepResult, close_env, warn_of_unused_mask
from rlkit.envs.vector.calls import Call


class SyncVecEnv:
    restarts: int | None = None

    def __init__(
        self,
        make: Callable[[int], gym.Env[Any, Any]],
        seeds: Sequence[int],
        info: EnvInfo,
        keep_infos: bool = False,
        first_copy: int = 0,
        calls: Sequence[Call] = (),
    ) -> None:
        """`make` is given each copy's number in the run. `calls` precede its first episode."""
        codec = info.observations
        self.codec, self._decode = codec, info.actions.decode_each
        self._asks_for_mask = info.has_mask_method and not codec.has_mask_key
        self._keeps_terminal_obs = info.keeps_terminal_obs
        self._reader = InfoReader(info.info_keys, bool(info.team), keep_infos)
        self.obs = np.zeros((len(seeds), *codec.shape), codec.dtype)
        self.ready = np.ones(len(seeds), bool)
        with ExitStack() as opened:
            self._envs: list[gym.Env[Any, Any]] = []
            for copy in range(first_copy, first_copy + len(seeds)):
                self._envs.append(make(copy))
                opened.callback(close_env, self._envs[-1])
            for copy, seed in enumerate(seeds):
                env = self._envs[copy]
                observation, first_info = env.reset(seed=seed)
                if calls:  # between two resets, since they first found the env running
                    for call in calls:
                        call.on(env)
                    observation = env.reset(seed=seed)[0]
                self._store(copy, observation)
                warn_of_unused_mask(info, first_info)
            self._opened = opened.pop_all()

    def step(self, copies: np.ndarray, actions: np.ndarray) -> StepResult:
        count = len(copies)
        result = StepResult(np.empty(count), np.zeros(count, bool), np.zeros(count, bool), {}, {})
        if self._reader.keys:
            reported = np.empty((count, len(self._reader.keys)))
            result = result._replace(reported=reported, info_names=(names := set[str]()))
        rewards, each_action, reads = result.reward, self._decode(actions), bool(self._reader.keys)
        for index, copy in enumerate(copies.tolist()):
            env = self._envs[copy]
            observation, reward, terminated, truncated, info = env.step(each_action[index])
            try:
                rewards[index] = reward
            except (TypeError, ValueError):
                if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "fiub":
                    raise BadStepError(copy, f"the reward {reward!r} is not a number") from None
                rewards[index] = np.asarray(reward).item()
            if reads:
                try:
                    reported[index] = self._reader.numbers(info)
                except ValueError as error:
                    raise BadStepError(copy, str(error)) from None
                names |= self._reader.new_names(info)
            if terminated or truncated:
                result.terminated[index], result.truncated[index] = (
                    bool(terminated),
                    bool(truncated),
                )
                if info and (last := self._reader.last(info)):
                    result.final_info[copy] = last
                if self._keeps_terminal_obs or not terminated:
                    self._store(copy, observation)
                    result.final_obs[copy] = self.codec.trimmed(self.obs[copy]).copy()
                observation = env.reset()[0]
            self._store(copy, observation)
        return result

    def call(self, call: Call) -> list[Any]:
        return [call.on(env) for env in self._envs]

    def close(self) -> None:
        self._opened.close()

    def _store(self, copy: int, observation: Any) -> None:
        mask = self._envs[copy].get_wrapper_attr("action_masks")() if self._asks_for_mask else None
        try:
            self.codec.put(self.obs, copy, self.codec.encode(observation, mask))
        except ValueError as error:
            raise BadStepError(copy, str(error)) from None
