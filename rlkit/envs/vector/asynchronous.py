"""Presents an `AsyncEnv` as a vector env whose copies go at their own pace."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.envs.asynchronous import Abandoned, AsyncEnv, Event, Started, Stepped
from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import InfoReader
from rlkit.envs.spaces.observations import ALL_LEGAL
from rlkit.envs.vector.base import WAIT_S, BadStepError, StepResult, close_env
from rlkit.envs.vector.calls import Call


class AsyncVecEnv:
    """A copy is ready from the event that brings it an observation until it is sent an action."""

    restarts: int | None = None

    def __init__(
        self,
        env: AsyncEnv,
        seeds: Sequence[int],
        info: EnvInfo,
        keep_infos: bool,
        calls: Sequence[Call],
    ) -> None:
        self._env, self._info, self._codec = env, info, info.observations
        self._reader = InfoReader(info.info_keys, False, keep_infos)
        self.obs = np.zeros((len(seeds), *self._codec.shape), self._codec.dtype)
        self.ready, self.under_way, self._is_playing, self._is_partial = np.zeros(
            (4, len(seeds)), bool
        )
        self._events: deque[Event] = deque()
        for call in calls:
            call.on(env)
        env.start(len(seeds), seeds[0], self._check)

    def send(self, copies: np.ndarray, actions: np.ndarray) -> None:
        self.ready[copies], self.under_way[copies] = False, True
        self._env.send(copies.tolist(), self._info.actions.decode_each(actions.copy()))

    def receive(self, most: int) -> tuple[np.ndarray, StepResult]:
        events = self._events
        events.extend(self._env.receive(0 if events else WAIT_S))
        steps: dict[int, Stepped] = {}
        final_obs: dict[int, np.ndarray] = {}
        lost, unscored = list[int](), list[int]()
        while events and len(steps) < most:
            copy = (event := events[0]).copy
            if isinstance(event, Abandoned) and copy in steps:
                break  # its step has to be recorded first
            self._require_its_turn(events.popleft())
            self.under_way[copy] = self._is_playing[copy] = self.ready[copy] = False
            if isinstance(event, Abandoned):
                lost.append(copy)
                continue
            self._store(copy, event)
            if isinstance(event, Started):
                self._is_partial[copy] = event.is_partial
            else:
                steps[copy] = event
                if event.terminated or event.truncated:
                    unscored += [copy] if self._is_partial[copy] else []
                    if self._info.keeps_terminal_obs or not event.terminated:
                        final_obs[copy] = self._codec.trimmed(self.obs[copy]).copy()
                    continue
            self._is_playing[copy] = self.ready[copy] = True
        result = self._result([steps[copy] for copy in sorted(steps)])
        more = {"final_obs": final_obs, "lost": lost, "unscored": unscored}
        return np.array(sorted(steps), np.int64), result._replace(**more)  # type: ignore[arg-type]

    def step(self, copies: np.ndarray, actions: np.ndarray) -> StepResult:
        raise NotImplementedError("Its copies never step together.")

    def await_workers(self) -> None:
        """It has none, and its copies may take any time to answer."""

    def call(self, call: Call) -> list[Any]:
        return [call.on(self._env)] * len(self.obs)

    def close(self) -> None:
        close_env(self._env)

    def _check(self, observation: Any, mask: Any, info: Any) -> None:
        self._codec.check(observation, ALL_LEGAL if mask is None else mask)
        self._reader.numbers(info)

    def _require_its_turn(self, event: Event) -> None:
        copy = event.copy
        if isinstance(event, Started) and self._is_playing[copy]:
            raise BadStepError(copy, "an episode started before the last had ended")
        if isinstance(event, Stepped) and not self.under_way[copy]:
            raise BadStepError(copy, "a step was reported, and no action had been sent")

    def _store(self, copy: int, event: Started | Stepped) -> None:
        mask = ALL_LEGAL if event.action_mask is None else event.action_mask
        try:
            self._codec.put(self.obs, copy, self._codec.encode(event.observation, mask))
        except ValueError as error:
            raise BadStepError(copy, str(error)) from None

    def _result(self, steps: list[Stepped]) -> StepResult:
        reader = self._reader
        ended = (step for step in steps if step.terminated or step.truncated)
        result = StepResult(
            np.array([step.reward for step in steps], float),
            np.array([step.terminated for step in steps], bool),
            np.array([step.truncated for step in steps], bool),
            {},
            {step.copy: last for step in ended if (last := reader.last(step.info))},
        )
        if not reader.keys:
            return result
        reported = np.empty((len(steps), len(reader.keys)))
        for index, step in enumerate(steps):
            try:
                reported[index] = reader.numbers(step.info)
            except ValueError as error:
                raise BadStepError(step.copy, str(error)) from None
        names = {name for step in steps for name in reader.new_names(step.info)}
        return result._replace(reported=reported, info_names=names)
