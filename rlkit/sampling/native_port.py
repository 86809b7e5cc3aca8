"""Ports whose step is a C function, so that a whole stint is one native call."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rlkit.envs.info import EnvInfo
from rlkit.envs.native import EnvBuffers, NativeEnv, NativeStep
from rlkit.envs.spaces.nested import map_leaves
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.port import BadStepError, Port, close_env
from rlkit.errors import ConfigError
from rlkit.execution.host import native_threads, on_the_host
from rlkit.execution.native.foreign import Foreign
from rlkit.execution.routine import Part, When
from rlkit.execution.twins import seen_by_torch
from rlkit.models.codecs import TensorCodecs
from rlkit.models.recorders import bookkeeping_recorder


class NativeSteps:
    """Steps a port's copies by a C function, which has observations as the env would give them."""

    def __init__(self, env: EnvInfo, buffers: Buffers) -> None:
        self._env, self._buffers, codec = env, buffers, env.observations
        masks = 0 if codec.has_mask_key else codec.mask_size
        own = EnvBuffers.of(env.observation_space, env.action_space, buffers.copies, masks)
        shared = ("terminated", "truncated", "reported", "success")
        self.buffers = replace(
            own,
            actions=map_leaves(lambda array: array, buffers.actions, tuple),
            rewards=buffers.reward,
            **{name: getattr(buffers, name) for name in shared},
        )
        """What the function is to read and write."""
        given, stored = own.observations, buffers.obs
        self._is_as_stored = (
            isinstance(given, np.ndarray)
            and not masks
            and ((given.shape, given.dtype) == (stored.shape, stored.dtype))
        )
        if self._is_as_stored:
            self.buffers = replace(
                self.buffers, observations=stored, final_observations=buffers.final_obs
            )
        self._step: NativeStep | None = None
        """It keeps the function's code alive."""
        self.recorder = bookkeeping_recorder(is_native=True)

    def parts(
        self, step: NativeStep, on_exit: Callable[[np.ndarray, np.ndarray], None]
    ) -> list[Part]:
        """Return those of one step. `on_exit` gets the copies that did not return 0, and what."""
        threads = native_threads.get() if step.is_thread_safe else None
        call, self._step = Foreign(step.address, step.arrays, self._buffers.acting, threads), step
        is_later = np.zeros_like(self._buffers.acting)
        encode_later = self.encoder(is_later)

        def leave_to_python() -> None:
            while call.has_results[0]:
                copies = call.results.nonzero()[0]
                results = call.results[copies]
                call.results[copies], call.has_results[0] = 0, False
                on_exit(copies, results)
                if threads is None:  # the later copies have waited, since they share some state
                    call.go_on_after(copies[0])
                    is_later[:] = self._buffers.acting & (np.arange(len(is_later)) > copies[0])
                    encode_later()

        if self._is_as_stored:
            return [call, When(call.has_results, leave_to_python)]
        encode = self.recorder(self.encoder(self._buffers.acting))
        return [call, encode, When(call.has_results, leave_to_python)]

    def encoder(self, copies: np.ndarray) -> Callable[[], None]:
        """Return a function that stores the observations of the copies in this mask."""
        codecs = TensorCodecs(self._env, self._buffers.copies, torch.device("cpu"))
        own, stored = self.buffers, self._buffers
        pairs: Any
        is_wanted: Any
        pairs, is_wanted = seen_by_torch(
            (
                [
                    (stored.obs, own.observations, own.action_masks),
                    (stored.final_obs, own.final_observations, own.final_action_masks),
                ],
                copies.reshape(-1, *[1] * (stored.obs.ndim - 1)),
            )
        )

        def encode() -> None:
            with on_the_host():
                for rows, observations, masks in () if self._is_as_stored else pairs:
                    rows.copy_(codecs.encode(observations, masks).where(is_wanted, rows))

        return encode


class NativeEnvPort(Port):
    """The port of a `NativeEnv`."""

    def __init__(
        self,
        env: EnvInfo,
        buffers: Buffers,
        keeps_infos: bool,
        copies: NativeEnv,
        seeds: Sequence[int],
        calls: Sequence[Call],
    ) -> None:
        super().__init__(env, buffers, keeps_infos)
        self._copies, self._steps = copies, NativeSteps(env, buffers)
        self.reader.names.update(env.info_keys)
        self.final_infos = _NoInfos()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for call in calls:
                call.on(copies)
            if not isinstance(step := copies.start(self._steps.buffers, seeds), NativeStep):
                raise ConfigError(
                    f"env.id: {type(copies).__name__}.start returned {step!r}. Return an "
                    "rlkit.NativeStep."
                )
            self._steps.encoder(buffers.ready)()
            self.native_parts = self._steps.parts(step, _refuse)
            on_failure.pop_all()

    def step(self) -> None:
        for part in self.native_parts:
            part()

    def call(self, call: Call) -> list[Any]:
        return [call.on(self._copies)] * self.buffers.copies

    def close(self) -> None:
        self._steps.recorder.close()
        close_env(self._copies)


class _NoInfos(dict[int, dict[Any, Any]]):
    def __missing__(self, copy: int) -> dict[Any, Any]:
        return {}


def _refuse(copies: np.ndarray, results: np.ndarray) -> None:
    raise BadStepError(int(copies[0]), f"the native step returned {results[0]}")
