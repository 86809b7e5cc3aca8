"""The port of separate env copies, which are stepped in turn. Any of them can wait."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.writer import row_writer
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.port import BadStepError, Port, close_env, warn_of_unused_mask
from rlkit.envs.vector.worker_failures import Recovery
from rlkit.errors import RlkitError


class CopiesPort(Port):
    """With a `recovery`, a copy that raises is replaced. Otherwise the exception ends the run."""

    def __init__(
        self,
        env: EnvInfo,
        buffers: Buffers,
        keeps_infos: bool,
        make: Callable[[int], gym.Env[Any, Any]],
        seeds: Sequence[int],
        first_copy: int = 0,
        calls: Sequence[Call] = (),
        recovery: Recovery | None = None,
    ) -> None:
        """`make` is given each copy's number in the run. `calls` precede its first episode."""
        super().__init__(env, buffers, keeps_infos)
        codec = env.observations
        self._make, self._first_copy, self._recovery = make, first_copy, recovery
        self._put, self._put_final = (
            row_writer(codec, x) for x in (buffers.obs, buffers.final_obs)
        )
        self._asks_for_mask = env.has_separate_masks
        self._own_copies = env.actions.own_copies
        self._mask, self._acting, self._has_ends = b"", list[int](), False
        self.envs: list[gym.Env[Any, Any]] = []
        try:
            for copy in range(len(seeds)):
                self.envs.append(make(first_copy + copy))
            for copy, seed in enumerate(seeds):
                self._start(copy, seed, calls)
        except BaseException:
            self.close()
            raise

    @property
    def restarts(self) -> int | None:
        return self._recovery and self._recovery.restarts.count

    def step(self) -> None:
        buffers = self.buffers
        if (mask := buffers.acting.tobytes()) != self._mask:
            self._mask, self._acting = mask, buffers.acting.nonzero()[0].tolist()
        if self._has_ends:
            self._has_ends = buffers.terminated[:] = buffers.truncated[:] = False
        self.step_copies(self._acting)

    def step_copies(self, copies: Sequence[int]) -> None:
        """Step these copies, whose flags `terminated` and `truncated` are down."""
        actions = self._own_copies(self.buffers.actions)
        envs, rewards, reports = self._stepped(), self.buffers.reward, self.reader.keys
        for copy in copies:
            try:
                observation, reward, terminated, truncated, info = envs[copy].step(actions[copy])
                try:
                    rewards[copy] = reward
                except (TypeError, ValueError):
                    rewards[copy] = _as_a_number(copy, reward)
                if reports:
                    self._report(copy, info)
                if terminated or truncated:
                    self._end(copy, observation, bool(terminated), bool(truncated), info)
                    observation = envs[copy].reset()[0]
                self._store(self._put, copy, observation)
            except Exception as error:
                if self._recovery is None or isinstance(error, RlkitError):
                    raise
                self._replace(copy, self._recovery)
                envs = self._stepped()

    def call(self, call: Call) -> list[Any]:
        return [call.on(env) for env in self.envs]

    def close(self) -> None:
        while self.envs:
            close_env(self.envs.pop())

    def _stepped(self) -> Sequence[Any]:
        """Return what takes each copy's steps."""
        return self.envs

    def _start(self, copy: int, seed: int, calls: Sequence[Call]) -> None:
        env = self.envs[copy]
        observation, first_info = env.reset(seed=seed)
        if calls:  # between two resets, since they first found the env running
            for call in calls:
                call.on(env)
            observation = env.reset(seed=seed)[0]
        self._store(self._put, copy, observation)
        warn_of_unused_mask(self.env, first_info)

    def _end(self, copy: int, final: Any, terminated: bool, truncated: bool, info: Any) -> None:
        self._has_ends = True
        self.buffers.terminated[copy], self.buffers.truncated[copy] = terminated, truncated
        self._note_end(copy, info)
        if self.env.keeps_terminal_obs or not terminated:
            self._store(self._put_final, copy, final)

    def _replace(self, copy: int, recovery: Recovery) -> None:
        number = self._first_copy + copy
        recovery.restarts.use(f"Env copy {number} raised:\n\n{traceback.format_exc()}")
        close_env(self.envs[copy])
        self.envs[copy] = self._make(number)
        self._start(copy, recovery.seed_of(number, recovery.restarts.count), recovery.calls())
        self.buffers.stepped[copy] = False
        self.on_lost(np.array([copy]))

    def _store(self, put: Callable[[int, Any, Any], None], copy: int, observation: Any) -> None:
        mask = None
        if self._asks_for_mask:
            mask = self._stepped()[copy].get_wrapper_attr("action_masks")()
        try:
            put(copy, observation, mask)
        except ValueError as error:
            raise BadStepError(copy, str(error)) from None


def _as_a_number(copy: int, reward: Any) -> float:
    if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "fiub":
        raise BadStepError(copy, f"the reward {reward!r} is not a number") from None
    return np.asarray(reward).item()
