"""Acts for a server's episodes with a fixed policy, and records them."""

import logging
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import rlkit
from rlkit.server.external import External

_NUMBERS_IN_A_BATCH = 2**15
"""Every observation is padded to the largest of its batch, so a large one has little company."""


class Player:
    """Acts for many episodes in one call. Each has its own row of the policy's memory."""

    def __init__(
        self,
        policy: rlkit.Policy,
        server: External,
        log: rlkit.LogWriter | None,
        is_deterministic: bool,
    ) -> None:
        self._policy, self._server, self._log = policy, server, log
        self._is_deterministic = is_deterministic
        self._decisions: dict[int, tuple[Any, Any, float]] = {}
        """By copy: the event that was last acted on, the action and its propensity."""
        self._latest: dict[int, Any] = {}
        """By copy, the latest event that the log's open episode has led to."""
        self._failures_shown: set[type] = set()

    def take_in(self, events: Iterable[Any]) -> list[Any]:
        """Return those of the events that wait for an action."""
        waiting = []
        for event in events:
            if isinstance(event, rlkit.Started):
                self._policy.reset([event.copy])
            elif self._log is not None:
                self._record(self._log, event)
            is_over = isinstance(event, rlkit.Stepped) and (event.terminated or event.truncated)
            if not (is_over or isinstance(event, rlkit.Abandoned)):
                waiting.append(event)
        return waiting

    def answer(self, events: list[Any]) -> None:
        for batch in _batches(events):
            self._answer_together(sorted(batch, key=lambda event: event.copy))

    def abandon_all(self) -> None:
        """Give the log the final observation of each episode that is still open."""
        self.take_in([rlkit.Abandoned(copy) for copy in self._latest])

    def _answer_together(self, events: list[Any]) -> None:
        try:
            batched = self._act(events)
        except Exception as error:  # nothing has been remembered, so the others can be tried again
            if len(events) == 1:
                self._fail(events[0], error)
            else:
                self._answer_together(events[: len(events) // 2])
                self._answer_together(events[len(events) // 2 :])
            return
        propensities, is_sound = self._policy.propensities, np.ones(len(events), bool)
        for part in _leaves((batched, propensities)):
            if np.asarray(part).dtype.kind == "f":
                is_sound &= np.isfinite(part).reshape(len(events), -1).all(1)
        actions = {}
        for index, event in enumerate(events):
            if not is_sound[index]:
                self._fail(event, ValueError("its output is not a finite number"))
                continue
            actions[event.copy] = action = _row(batched, index)
            if propensities is not None:
                self._decisions[event.copy] = event, action, propensities[index]
        self._server.send(list(actions), list(actions.values()))

    def _act(self, events: list[Any]) -> Any:
        return self._policy.act_batch(
            [event.observation for event in events],
            deterministic=self._is_deterministic,
            reward=[getattr(event, "reward", 0) for event in events],
            info=[getattr(event, "info", {}) for event in events],
            action_mask=[
                True if event.action_mask is None else event.action_mask for event in events
            ],
            rows=[event.copy for event in events],
        )

    def _fail(self, event: Any, error: Exception) -> None:
        self._server.fail(event.copy, error)
        if type(error) not in self._failures_shown:
            self._failures_shown.add(type(error))
            logging.getLogger("rlkit").warning(
                "the policy failed on a request, whose client has been told. Later errors of this "
                f"type go only to their clients.\n{''.join(traceback.format_exception(error))}"
            )

    def _record(self, log: rlkit.LogWriter, event: Any) -> None:
        decision = self._decisions.pop(event.copy, None)
        if isinstance(event, rlkit.Abandoned):
            if last := self._latest.pop(event.copy, None):
                log.end(last.copy, last.observation, terminated=False, action_mask=last.action_mask)
            return
        assert decision is not None
        before, action, propensity = decision
        known = {"propensity": propensity, "action_mask": before.action_mask}
        log.add(event.copy, before.observation, action, event.reward, **known)
        self._latest[event.copy] = event
        if event.terminated or event.truncated:
            del self._latest[event.copy]
            log.end(event.copy, event.observation, terminated=event.terminated)


def _batches(events: list[Any]) -> Iterator[list[Any]]:
    sizes = [sum(map(_size, _leaves(event.observation))) for event in events]
    batch: list[Any] = []
    for size, event in sorted(zip(sizes, events, strict=True), key=lambda pair: pair[0]):
        if batch and (len(batch) + 1) * size > _NUMBERS_IN_A_BATCH:
            yield batch
            batch = []
        batch.append(event)
    if batch:
        yield batch


def _size(leaf: Any) -> int:
    return len(leaf) if isinstance(leaf, str) else getattr(leaf, "size", 0)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value


def _row(batched: Any, index: int) -> Any:
    if isinstance(batched, dict):
        return {key: _row(part, index) for key, part in batched.items()}
    if isinstance(batched, tuple):
        return tuple(_row(part, index) for part in batched)
    return np.asarray(batched)[index]
