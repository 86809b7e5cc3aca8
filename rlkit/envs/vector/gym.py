"""The port of a Gymnasium vector env, whose copies only step all together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import SUCCESS_KEYS, find
from rlkit.envs.spaces.nested import map_leaves
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.calls import ASK_FOR_MASKS, Call
from rlkit.envs.vector.port import BadStepError, Port, close_env, warn_of_unused_mask
from rlkit.envs.vector.tensors import on_host


class BatchedPort(Port):
    """Hides all three autoreset modes. Every ready copy must act in every step."""

    def __init__(
        self,
        env: EnvInfo,
        buffers: Buffers,
        keeps_infos: bool,
        envs: VectorEnv[Any, Any, Any],
        seeds: list[int],
        calls: Sequence[Call] = (),
    ) -> None:
        super().__init__(env, buffers, keeps_infos)
        self._envs, self._codec = envs, env.observations
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        seed: Any = seeds if isinstance(envs.unwrapped, SyncVectorEnv) else seeds[0]
        observations, first_info = envs.reset(seed=seed)
        if calls:
            for call in calls:
                self.call(call)
            observations = envs.reset(seed=seed)[0]
        self._store(observations)
        warn_of_unused_mask(env, first_info)

    def step(self) -> None:
        buffers, already_reset = self.buffers, self._mode is AutoresetMode.SAME_STEP
        # A restarting copy is sent an earlier action, which it ignores.
        actions = map_leaves(np.copy, buffers.actions, tuple)
        observations, reward, terminated, truncated, info = self._envs.step(actions)
        self._store(observations)
        buffers.reward[:] = reward
        np.logical_and(terminated, buffers.ready, out=buffers.terminated)
        np.logical_and(truncated, buffers.ready, out=buffers.truncated)
        ended = buffers.terminated | buffers.truncated
        wanted = ended if self.env.keeps_terminal_obs else ended & ~buffers.terminated
        for copy in wanted.nonzero()[0].tolist():
            buffers.final_obs[copy] = (
                self._final(copy, info) if already_reset else buffers.obs[copy]
            )
        last = info.get("final_info", info) if already_reset else info
        buffers.success[:] = np.nan
        if self.keeps_infos or any(key in last for key in SUCCESS_KEYS):
            for copy in ended.nonzero()[0].tolist():
                self._note_end(copy, _of_copy(last, copy))
        if self.reader.keys:
            self._report_all(info, last, ended)
        if self._mode is AutoresetMode.NEXT_STEP:
            np.logical_not(ended, out=buffers.ready)
        elif self._mode is AutoresetMode.DISABLED and ended.any():
            self._store(self._envs.reset(options={"reset_mask": ended})[0])

    def call(self, call: Call) -> list[Any]:
        return call_batched(self._envs, call)

    def close(self) -> None:
        close_env(self._envs)

    def _final(self, copy: int, info: Any) -> np.ndarray:
        if "final_obs" not in info:
            raise BadStepError(
                copy,
                "an episode was truncated and restarted in one step, whose info has no "
                "final_obs to bootstrap from. Add it, or use AutoresetMode.NEXT_STEP",
            )
        # Its mask is gone, and only its value is needed.
        return self._codec.encode(info["final_obs"][copy], np.ones(self._codec.mask_size))

    def _report_all(self, info: Any, last: Any, ended: np.ndarray) -> None:
        """For a copy that has been restarted, `info` is from its reset."""
        self.reader.note_names(info)
        for reported, key in zip(self.buffers.reported.T, self.reader.keys, strict=True):
            try:
                now, final = (np.asarray(_or_zero(find(x, key)), float) for x in (info, last))
                reported[:] = np.where(ended, final.squeeze(), now.squeeze())
            except (TypeError, ValueError):
                reported[:] = np.nan
            if not np.isfinite(reported[self.buffers.ready]).all():
                raise BadStepError(None, f"info['{key}'] is not a finite number for each copy")

    def _store(self, observations: Any) -> None:
        masks = None
        if self.env.has_separate_masks:
            if ASK_FOR_MASKS.reaches(self._envs):
                masks = on_host(ASK_FOR_MASKS.on(self._envs))
            else:  # as objects, so that each is known to be one copy's
                masks = np.fromiter(call_batched(self._envs, ASK_FOR_MASKS), object)
        try:
            self.buffers.obs[:] = self._codec.encode_many(observations, self.buffers.copies, masks)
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
