"""A vector env of separate copies, stepped in turn. Any of them can wait for the others."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import InfoReader
from rlkit.envs.vector.base import BadStepError, StepResult, close_env, warn_of_unused_mask
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.worker_failures import Recovery
from rlkit.errors import RlkitError


class SyncVecEnv:
    """Env copies that are stepped in turn in this process.

    With a `recovery`, a copy that raises is replaced. Otherwise the exception ends the run.
    """

    def __init__(
        self,
        make: Callable[[int], gym.Env[Any, Any]],
        seeds: Sequence[int],
        info: EnvInfo,
        keep_infos: bool = False,
        first_copy: int = 0,
        calls: Sequence[Call] = (),
        recovery: Recovery | None = None,
    ) -> None:
        """`make` is given each copy's number in the run. `calls` precede its first episode."""
        self.codec = codec = info.observations
        self._make, self._info, self._first_copy, self._recovery = make, info, first_copy, recovery
        self._decode = info.actions.decode_each
        self._asks_for_mask = info.has_mask_method and not codec.has_mask_key
        self._reader = InfoReader(info.info_keys, bool(info.team), keep_infos)
        self.obs = np.zeros((len(seeds), *codec.shape), codec.dtype)
        self.ready = np.ones(len(seeds), bool)
        self._envs: list[gym.Env[Any, Any]] = []
        try:
            for copy in range(len(seeds)):
                self._envs.append(make(first_copy + copy))
            for copy, seed in enumerate(seeds):
                self._start(copy, seed, calls)
        except BaseException:
            self.close()
            raise

    @property
    def restarts(self) -> int | None:
        return self._recovery and self._recovery.restarts.count

    def step(self, copies: np.ndarray, actions: np.ndarray) -> StepResult:
        count = len(copies)
        result = StepResult(np.empty(count), np.zeros(count, bool), np.zeros(count, bool), {}, {})
        if self._reader.keys:
            reported = np.empty((count, len(self._reader.keys)))
            result = result._replace(reported=reported, info_names=(names := set[str]()))
        rewards, each_action, reads = result.reward, self._decode(actions), bool(self._reader.keys)
        for index, copy in enumerate(copies.tolist()):
            try:
                env = self._envs[copy]
                observation, reward, terminated, truncated, info = env.step(each_action[index])
                try:
                    rewards[index] = reward
                except (TypeError, ValueError):
                    rewards[index] = _as_a_number(copy, reward)
                if reads:
                    reported[index] = self._numbers(copy, info)
                    names |= self._reader.new_names(info)
                if terminated or truncated:
                    result.terminated[index] = bool(terminated)
                    result.truncated[index] = bool(truncated)
                    if info and (last := self._reader.last(info)):
                        result.final_info[copy] = last
                    if self._info.keeps_terminal_obs or not terminated:
                        self._store(copy, observation)
                        result.final_obs[copy] = self.codec.trimmed(self.obs[copy]).copy()
                    observation = env.reset()[0]
                self._store(copy, observation)
            except Exception as error:
                if self._recovery is None or isinstance(error, RlkitError):
                    raise
                self._replace(copy, self._recovery)
                result.final_obs.pop(copy, None)
                result = result._replace(lost=[*result.lost, copy])
        return result

    def call(self, call: Call) -> list[Any]:
        return [call.on(env) for env in self._envs]

    def close(self) -> None:
        while self._envs:
            close_env(self._envs.pop())

    def _start(self, copy: int, seed: int, calls: Sequence[Call]) -> None:
        env = self._envs[copy]
        observation, first_info = env.reset(seed=seed)
        if calls:  # between two resets, since they first found the env running
            for call in calls:
                call.on(env)
            observation = env.reset(seed=seed)[0]
        self._store(copy, observation)
        warn_of_unused_mask(self._info, first_info)

    def _replace(self, copy: int, recovery: Recovery) -> None:
        number = self._first_copy + copy
        recovery.restarts.use(f"Env copy {number} raised:\n\n{traceback.format_exc()}")
        close_env(self._envs[copy])
        self._envs[copy] = self._make(number)
        self._start(copy, recovery.seed_of(number, recovery.restarts.count), recovery.calls())

    def _numbers(self, copy: int, info: Any) -> Any:
        try:
            return self._reader.numbers(info)
        except ValueError as error:
            raise BadStepError(copy, str(error)) from None

    def _store(self, copy: int, observation: Any) -> None:
        mask = self._envs[copy].get_wrapper_attr("action_masks")() if self._asks_for_mask else None
        try:
            self.codec.put(self.obs, copy, self.codec.encode(observation, mask))
        except ValueError as error:
            raise BadStepError(copy, str(error)) from None


def _as_a_number(copy: int, reward: Any) -> float:
    if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "fiub":
        raise BadStepError(copy, f"the reward {reward!r} is not a number") from None
    return np.asarray(reward).item()
