"""A Gymnasium vector env, whose copies only step all together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import SUCCESS_KEYS, InfoReader, find
from rlkit.envs.vector.base import BadStepError, StepResult, close_env, warn_of_unused_mask
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.tensors import on_host


class GymVecEnv:
    """Hides all three autoreset modes. Every ready copy must be given to every step."""

    restarts: int | None = None

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        seeds: list[int],
        info: EnvInfo,
        keep_infos: bool,
        calls: Sequence[Call] = (),
    ) -> None:
        self._envs, self._info = envs, info
        self._reader = InfoReader(info.info_keys, False, keep_infos)
        self._codec = info.observations
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.obs = np.zeros((len(seeds), *self._codec.shape), self._codec.dtype)
        self.ready = np.ones(len(seeds), bool)
        # A restarting copy is sent its previous action, which it ignores.
        self._actions = np.zeros((len(seeds), *info.actions.shape), info.actions.dtype)
        seed: Any = seeds if isinstance(envs.unwrapped, SyncVectorEnv) else seeds[0]
        observations, first_info = envs.reset(seed=seed)
        if calls:
            for call in calls:
                self.call(call)
            observations = envs.reset(seed=seed)[0]
        self._store(observations)
        warn_of_unused_mask(info, first_info)

    def step(self, copies: np.ndarray, actions: np.ndarray) -> StepResult:
        self._actions[copies] = actions
        observations, reward, terminated, truncated, info = self._envs.step(
            self._info.actions.decode(self._actions)
        )
        self._store(observations)
        terminated = np.asarray(terminated, bool) & self.ready
        truncated = np.asarray(truncated, bool) & self.ready
        ended, already_reset = terminated | truncated, self._mode is AutoresetMode.SAME_STEP
        result = StepResult(
            np.asarray(reward)[copies], terminated[copies], truncated[copies], {}, {}
        )
        wanted = ended if self._info.keeps_terminal_obs else truncated & ~terminated
        for copy in np.flatnonzero(wanted).tolist():
            final = self.obs[copy]
            if already_reset and "final_obs" not in info:
                raise BadStepError(
                    copy,
                    "an episode was truncated and restarted in one step, whose info has no "
                    "final_obs to bootstrap from. Add it, or use AutoresetMode.NEXT_STEP",
                )
            if already_reset:  # its mask is gone, and only its value is needed
                final = self._codec.encode(info["final_obs"][copy], np.ones(self._codec.mask_size))
            result.final_obs[copy] = final.astype(self._codec.dtype)
        last = info.get("final_info", info) if already_reset else info
        if self._reader.keeps_all or any(key in last for key in SUCCESS_KEYS):
            for copy in np.flatnonzero(ended).tolist():
                result.final_info[copy] = self._reader.last(_of_copy(last, copy))
        if self._reader.keys:
            names = self._reader.new_names(info)
            reported = self._reported(info, last, ended)[copies]
            result = result._replace(reported=reported, info_names=names)
        if self._mode is AutoresetMode.NEXT_STEP:
            self.ready = ~ended
        elif self._mode is AutoresetMode.DISABLED and ended.any():
            self._store(self._envs.reset(options={"reset_mask": ended})[0])
        return result

    def call(self, call: Call) -> list[Any]:
        return call_batched(self._envs, call)

    def close(self) -> None:
        close_env(self._envs)

    def _reported(self, info: Any, last: Any, ended: np.ndarray) -> np.ndarray:
        """Read the reported info keys.

        For a copy that has been restarted, `info` is from its reset.
        """
        reported = np.empty((len(ended), len(self._reader.keys)))
        for index, key in enumerate(self._reader.keys):
            try:
                now, final = (np.asarray(_or_zero(find(x, key)), float) for x in (info, last))
                reported[:, index] = np.where(ended, final.squeeze(), now.squeeze())
            except (TypeError, ValueError):
                reported[:, index] = np.nan
            if not np.isfinite(reported[self.ready, index]).all():
                raise BadStepError(None, f"info['{key}'] is not a finite number for each copy")
        return reported

    def _store(self, observations: Any) -> None:
        masks = None
        if self._info.has_mask_method and not self._codec.has_mask_key:
            ask = Call("action_masks", (), {})
            is_batched = ask.reaches(self._envs)
            if is_batched:
                masks = on_host(ask.on(self._envs))
            else:  # as objects, so that each is known to be one copy's
                masks = np.fromiter(call_batched(self._envs, ask), object)
        try:
            self.obs[:] = self._codec.encode_many(observations, len(self.obs), masks)
        except ValueError as error:
            raise BadStepError(None, str(error)) from None


def call_batched(envs: VectorEnv[Any, Any, Any], call: Call) -> list[Any]:
    """Call a vector env. If its copies are not separate envs, repeat its one result for each."""
    inner: Any = envs.unwrapped
    is_for_the_copies = hasattr(SyncVectorEnv, call.name) or not call.reaches(envs)
    if is_for_the_copies and isinstance(inner, SyncVectorEnv):
        return [call.on(env) for env in inner.envs]
    if is_for_the_copies and hasattr(inner, "call"):
        return list(inner.call(call.name, *call.args, **call.kwargs))
    return [call.on(envs)] * envs.num_envs


def _or_zero(value: Any) -> Any:
    return 0 if value is None else value


def _of_copy(info: dict[str, Any], copy: int) -> dict[str, Any]:
    """Vector infos hold an array for each key, and under `_key` which copies have it."""
    return {
        key: _of_copy(values, copy) if isinstance(values, dict) else _entry(values, copy)
        for key, values in info.items()
        if not key.startswith(("_", "final_")) and (f"_{key}" not in info or info[f"_{key}"][copy])
    }


def _entry(values: Any, copy: int) -> Any:
    return values[copy] if isinstance(values, list | tuple) or np.ndim(values) else values
