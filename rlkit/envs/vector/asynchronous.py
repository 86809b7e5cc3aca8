"""The port of an `AsyncEnv`, whose copies go at their own pace."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rlkit.envs.asynchronous import Abandoned, AsyncEnv, Event, Started, Stepped
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import map_leaves
from rlkit.envs.spaces.observations import ALL_LEGAL
from rlkit.envs.spaces.writer import row_writer
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.port import WAIT_S, BadStepError, PacedPort, close_env


class AsyncPort(PacedPort):
    """A copy is ready from the event that brings it an observation until it is sent an action."""

    is_paced = True
    is_silent = False
    """Whether the latest `receive` waited in vain."""

    def __init__(
        self,
        env: EnvInfo,
        buffers: Buffers,
        keeps_infos: bool,
        copies: AsyncEnv,
        seed: int,
        calls: Sequence[Call],
    ) -> None:
        super().__init__(env, buffers, keeps_infos)
        self._copies, self._codec = copies, env.observations
        self._put, self._put_final = (
            row_writer(self._codec, rows) for rows in (buffers.obs, buffers.final_obs)
        )
        self._is_playing, self.is_partial = np.zeros((2, buffers.copies), bool)
        self._events: deque[Event] = deque()
        self._latest: dict[int, Started | Abandoned] = {}
        """For each copy that has no step under way, how it would be shown to a newcomer."""
        self._strangers: set[int] = set()
        """The copies whose next event answers an action that a borrower sent."""
        buffers.ready[:] = False
        for call in calls:
            call.on(copies)
        copies.start(buffers.copies, seed, self._check)

    def step(self) -> None:
        raise NotImplementedError("Its copies never step together.")

    def send(self) -> None:
        buffers, copies = self.buffers, self.buffers.acting.nonzero()[0]
        buffers.ready[copies], buffers.stepped[:], self.under_way[copies] = False, False, True
        if self._events:  # any that is still to come for a ready copy says that it was abandoned
            copies = np.setdiff1d(copies, [event.copy for event in self._events])
        actions = map_leaves(lambda array: array[copies], buffers.actions)
        if len(copies):
            self._dispatch(copies.tolist(), self.env.actions.each(actions))

    def receive(self) -> None:
        buffers, events, steps = self.buffers, self._events, 0
        events.extend(self._arrivals(0 if events else WAIT_S))
        buffers.stepped[:], self.is_silent = False, not events
        while events and steps < self.most_received:
            copy = (event := events[0]).copy
            if buffers.stepped[copy] and isinstance(event, Abandoned):
                break  # its step has to be recorded first
            self._require_its_turn(events.popleft())
            self.under_way[copy] = self._is_playing[copy] = buffers.ready[copy] = False
            if isinstance(event, Abandoned):
                self.on_lost(np.array([copy]))
                continue
            has_ended = isinstance(event, Stepped) and (event.terminated or event.truncated)
            if isinstance(event, Started):
                self.is_partial[copy] = event.is_partial
            else:
                self._take(event)
                steps += 1
            self._store(self._put_final if has_ended else self._put, event)
            self._is_playing[copy] = buffers.ready[copy] = not has_ended

    def call(self, call: Call) -> list[Any]:
        return [call.on(self._copies)] * self.buffers.copies

    def close(self) -> None:
        close_env(self._copies)

    def _dispatch(self, copies: Sequence[int], actions: Sequence[Any]) -> None:
        for copy in copies:
            self._latest.pop(copy, None)
        self._copies.send(copies, actions)

    def _arrivals(self, timeout_s: float) -> Iterator[Event]:
        for event in self._copies.receive(timeout_s):
            self._latest[event.copy] = shown = _to_a_newcomer(event)
            yield shown if event.copy in self._strangers else event
            self._strangers.discard(event.copy)

    def _check(self, observation: Any, mask: Any, info: Any) -> None:
        self._codec.check(observation, ALL_LEGAL if mask is None else mask)
        self.reader.numbers(info)

    def _require_its_turn(self, event: Event) -> None:
        copy = event.copy
        if isinstance(event, Started) and self._is_playing[copy]:
            raise BadStepError(copy, "an episode started before the last had ended")
        if isinstance(event, Stepped) and not self.under_way[copy]:
            raise BadStepError(copy, "a step was reported, and no action had been sent")

    def _take(self, step: Stepped) -> None:
        buffers, copy = self.buffers, step.copy
        buffers.stepped[copy], buffers.reward[copy] = True, step.reward
        buffers.terminated[copy], buffers.truncated[copy] = step.terminated, step.truncated
        buffers.unscored[copy] = self.is_partial[copy]
        if step.terminated or step.truncated:
            self._note_end(copy, step.info)
        if self.reader.keys:
            self._report(copy, step.info)

    def _store(self, put: Callable[[int, Any, Any], None], event: Started | Stepped) -> None:
        mask = ALL_LEGAL if event.action_mask is None else event.action_mask
        try:
            put(event.copy, event.observation, mask)
        except ValueError as error:
            raise BadStepError(event.copy, str(error)) from None


class Loan(AsyncEnv):
    """A port's copies, lent to an evaluation, since nothing can reset them or make more.

    A copy changes hands when the borrower first acts in it. To the lender its episode is then
    abandoned. An episode that changes hands half-way, in either direction, is scored by neither.
    """

    def __init__(self, lender: AsyncPort) -> None:
        self._lender, self._taken = lender, set[int]()
        self._news: list[Event] = []

    def start(self, copies: int, seed: int, check: Callable[[Any, Any, Any], None]) -> None:
        self._news = list(self._lender._latest.values())

    def send(self, copies: Sequence[int], actions: Sequence[Any]) -> None:
        self._lender._events.extend(Abandoned(copy) for copy in copies if copy not in self._taken)
        self._taken.update(copies)
        self._lender._dispatch(copies, actions)

    def receive(self, timeout_s: float) -> Iterable[Event]:
        news, self._news = self._news, []
        for event in self._lender._arrivals(0 if news else timeout_s):
            if event.copy not in self._taken:
                self._lender._events.append(event)
            news.append(event if event.copy in self._taken else _to_a_newcomer(event))
        return news

    def close(self) -> None:
        lender, taken, self._taken = self._lender, self._taken, set()
        lender._events.extend(lender._latest[copy] for copy in sorted(taken & {*lender._latest}))
        lender._strangers |= taken - lender._latest.keys()


def _to_a_newcomer(event: Event) -> Started | Abandoned:
    """Return what an event means to somebody who has sent its copy no action."""
    if not isinstance(event, Stepped):
        return event
    if event.terminated or event.truncated:
        return Abandoned(event.copy)
    return Started(event.copy, event.observation, event.action_mask, is_partial=True)
