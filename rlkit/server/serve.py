"""`command=serve`: answers the protocol with a trained policy."""

import signal
from contextlib import closing, nullcontext
from typing import Any

import numpy as np
import torch

import rlkit
from rlkit.server.external import External

_WAIT_S = 0.5


def serve(
    invocation: rlkit.Invocation,
    host: str = "127.0.0.1",
    max_episodes: int = 1024,
    episode_timeout_s: float = 60.0,
    max_request_bytes: int = 2**20,
) -> None:
    config = invocation.config
    if config.checkpoint is None:
        raise rlkit.ConfigError("command=serve needs checkpoint=RUN_DIR, or a checkpoint file.")
    if type(max_episodes) is not int or not 0 < max_episodes <= 2**16:
        raise rlkit.ConfigError("command_config.max_episodes should be from 1 to 65,536.")
    policy = rlkit.load_policy(
        config.checkpoint, policy=config.policy, trust_code=config.trust_code
    )
    is_deterministic, log = config.evaluation.deterministic, None
    if config.data.record:
        log = policy.record(config.data.record, deterministic=is_deterministic)
    policy.reserve(max_episodes)
    torch.set_num_threads(1)  # its other threads would take the server's core while they spin
    spaces = policy.observation_space, policy.action_space
    limits = episode_timeout_s, max_request_bytes
    server = External(*spaces, host, config.port, *limits, policy.takes_action_masks)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the logs are written
    with log or nullcontext(), closing(server):
        server.start(max_episodes, 0, policy.check)
        player = _Player(policy, log, is_deterministic)
        while True:
            if waiting := player.take_in(server.receive(_WAIT_S)):
                server.send([event.copy for event in waiting], player.act(waiting))


class _Player:
    """Acts for many episodes in one call. Each has its own row of the policy's memory."""

    def __init__(
        self, policy: rlkit.Policy, log: rlkit.LogWriter | None, is_deterministic: bool
    ) -> None:
        self._policy, self._log, self._is_deterministic = policy, log, is_deterministic
        self._decisions: dict[int, tuple[Any, Any, float]] = {}
        """By copy: the event that was last acted on, the action and its propensity."""

    def take_in(self, events: Any) -> list[Any]:
        """Return those of the events that wait for an action, in the order of their copies."""
        waiting = []
        for event in events:
            if isinstance(event, rlkit.Started):
                self._policy.reset([event.copy])
            elif self._log is not None:
                self._record(self._log, event)
            is_over = isinstance(event, rlkit.Stepped) and (event.terminated or event.truncated)
            if not (is_over or isinstance(event, rlkit.Abandoned)):
                waiting.append(event)
        return sorted(waiting, key=lambda event: event.copy)

    def act(self, events: list[Any]) -> list[Any]:
        batched = self._policy.act_batch(
            [event.observation for event in events],
            deterministic=self._is_deterministic,
            reward=[getattr(event, "reward", 0) for event in events],
            info=[getattr(event, "info", {}) for event in events],
            action_mask=[
                True if event.action_mask is None else event.action_mask for event in events
            ],
            rows=[event.copy for event in events],
        )
        actions = [_row(batched, index) for index in range(len(events))]
        if (propensities := self._policy.propensities) is not None:
            for decision in zip(events, actions, propensities, strict=True):
                self._decisions[decision[0].copy] = decision
        return actions

    def _record(self, log: rlkit.LogWriter, event: Any) -> None:
        before, action, propensity = self._decisions.pop(event.copy)
        if isinstance(event, rlkit.Abandoned):
            log.end(event.copy, before.observation, terminated=False)
            return
        known = {"propensity": propensity, "action_mask": before.action_mask}
        log.add(event.copy, before.observation, action, event.reward, **known)
        if event.terminated or event.truncated:
            log.end(event.copy, event.observation, terminated=event.terminated)


def _row(batched: Any, index: int) -> Any:
    if isinstance(batched, dict):
        return {key: _row(part, index) for key, part in batched.items()}
    if isinstance(batched, tuple):
        return tuple(_row(part, index) for part in batched)
    return np.asarray(batched)[index]
