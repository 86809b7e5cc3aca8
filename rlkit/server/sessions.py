"""The episodes that clients have open. All of it runs in the server's event loop."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gymnasium import Space, spaces

import rlkit
from rlkit.server.protocol import Abandon, Refusal, Start, Step, from_json

_ENDED_EPISODES_REMEMBERED = 100_000


@dataclass
class _Episode:
    name: str
    copy: int
    step: int = 0
    action: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    """The answer to its latest request, which a repeat of that request gets too."""
    answered_at: float = 0.0
    is_given_up: bool = False


class Sessions:
    """The open episodes of the protocol.

    Each open episode has an env copy to itself. Requests become events, and wait for actions.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        copies: int,
        timeout_s: float,
        check: Callable[[Any, Any, Any], None],
        report: Callable[[Any], None],
    ) -> None:
        self._space, self._timeout_s, self._check = observation_space, timeout_s, check
        self._report, self.copies = report, copies
        self._free = list(reversed(range(copies)))
        self._open: dict[str, _Episode] = {}
        self._by_copy: dict[int, _Episode] = {}
        self._ended: OrderedDict[str, int] = OrderedDict()
        """By episode, the step that ended it."""
        self._is_closed = False

    async def answer(self, message: Start | Step | Abandon) -> Any:
        """Return the action, or raise a `Refusal`."""
        if self._is_closed:
            raise _shutting_down()
        if isinstance(message, Abandon):
            if episode := self._open.get(message.episode):
                self._abandon(episode)
            return None
        episode = self._start(message) if isinstance(message, Start) else self._step(message)
        if episode is None:
            return None
        # A client that hangs up cancels only its own wait.
        action = await asyncio.shield(episode.action)
        if isinstance(action, Refusal):
            raise action
        return action

    def deliver(self, copies: list[int], actions: list[Any]) -> None:
        for copy, action in zip(copies, actions, strict=True):
            episode = self._by_copy[copy]
            episode.action.set_result(action)
            episode.answered_at = time.monotonic()
            if episode.is_given_up:
                self._abandon(episode)

    def expire(self) -> None:
        """Abandon the episodes whose clients have had an action, and have gone quiet."""
        oldest = time.monotonic() - self._timeout_s
        for episode in list(self._open.values()):
            if episode.action.done() and episode.answered_at < oldest:
                self._abandon(episode)

    def close(self) -> None:
        self._is_closed = True
        for episode in self._open.values():
            if not episode.action.done():
                episode.action.set_result(_shutting_down())

    def _start(self, message: Start) -> _Episode:
        episode = self._open.get(message.episode)
        if episode is not None and episode.step == 0:
            return episode
        if episode is not None or message.episode in self._ended:
            raise Refusal(409, f"The episode {message.episode} has begun already. Choose a new id.")
        observation, mask = self._read(message, {}, goes_on=True)
        if not self._free:
            raise Refusal(429, f"All {self.copies} episodes that may be open are. Try again later.")
        episode = _Episode(message.episode, self._free.pop())
        self._open[episode.name] = self._by_copy[episode.copy] = episode
        self._report(rlkit.Started(episode.copy, observation, mask, message.partial))
        return episode

    def _step(self, message: Step) -> _Episode | None:
        """Return None if the episode is over."""
        if self._ended.get(message.episode) == message.step:
            return None
        if (episode := self._open.get(message.episode)) is None:
            raise Refusal(
                404,
                f"There is no open episode {message.episode}. It has ended or timed out, or the "
                "server has been restarted. Start another.",
            )
        if message.step == episode.step:
            return episode
        if message.step != episode.step + 1 or not episode.action.done():
            expected = episode.step + episode.action.done()
            raise Refusal(409, f"The step is {message.step}, and should be {expected}.")
        is_over = message.terminated or message.truncated
        observation, mask = self._read(message, message.info, goes_on=not is_over)
        ends = message.terminated, message.truncated
        self._report(
            rlkit.Stepped(episode.copy, observation, message.reward, *ends, message.info, mask)
        )
        if is_over:
            self._forget(episode)
            self._ended[episode.name] = message.step
            if len(self._ended) > _ENDED_EPISODES_REMEMBERED:
                self._ended.popitem(last=False)
            return None
        episode.step, episode.action = message.step, asyncio.Future()
        return episode

    def _read(self, message: Start | Step, info: Any, goes_on: bool) -> tuple[Any, Any]:
        try:
            observation, mask = from_json(self._space, message.observation, "observation"), None
            if message.action_mask is not None and goes_on:
                mask = from_json(None, message.action_mask, "action_mask")
            if (
                not goes_on
                and isinstance(self._space, spaces.Dict)
                and isinstance(observation, dict)
            ):
                observation = _without_mask(observation)
            self._check(observation, mask, info)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise Refusal(422, f"{str(error)[:500].rstrip('.')}.") from None
        return observation, mask

    def _abandon(self, episode: _Episode) -> None:
        # Until its action has come, the copy cannot go to an episode that would then get it.
        episode.is_given_up = True
        if episode.action.done():
            self._forget(episode)
            self._report(rlkit.Abandoned(episode.copy))

    def _forget(self, episode: _Episode) -> None:
        del self._open[episode.name], self._by_copy[episode.copy]
        self._free.append(episode.copy)


def _without_mask(observation: dict[str, Any]) -> dict[str, Any]:
    """Drop the mask of a final observation, which may allow no action since none follows."""
    return observation | {"action_mask": None} if "action_mask" in observation else observation


def _shutting_down() -> Refusal:
    return Refusal(503, "The server is shutting down. Try again once it is back.")
