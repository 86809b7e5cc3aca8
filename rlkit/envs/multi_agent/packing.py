"""A PettingZoo parallel env as one Gymnasium env, so that copies and workers step it unchanged.

Its observation is the bytes of one record, which says for every agent what the last step did and
what it sees now. Its action is every agent's, end to end. Its reward is the sum of theirs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.envs.reports import numbers_in, success_in
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.errors import TrainingError


def record_layout(policies: Sequence[PolicySpec]) -> np.dtype[np.void]:
    """By policy, arrays with an entry for each of its agents."""

    def of(spec: PolicySpec) -> np.dtype[np.void]:
        codec, each = spec.env.observations, (spec.seats,)
        fields = [
            *((name, np.float64, each) for name in ("reward", "success")),
            ("reported", np.float64, (*each, len(spec.env.info_keys))),
            *((name, codec.dtype, each + codec.shape) for name in ("obs", "final_obs")),
            *((flag, np.bool_, each) for flag in ("present", "terminated", "truncated")),
        ]
        return np.dtype(fields, align=True)

    return np.dtype([(spec.name, of(spec)) for spec in policies], align=True)


def action_spans(policies: Sequence[PolicySpec]) -> dict[str, slice]:
    """By policy, where its agents' actions are."""
    spans, end = {}, 0
    for spec in policies:
        spans[spec.name] = slice(end, end := end + spec.seats * spec.env.actions.width)
    return spans


class PackedTeam(gym.Env[np.ndarray, np.ndarray]):
    def __init__(self, env: Any, policies: tuple[PolicySpec, ...], horizon: int | None) -> None:
        self.env, self._policies, self._horizon = env, policies, horizon
        self.metadata = getattr(env, "metadata", {})
        layout, self._spans = record_layout(policies), action_spans(policies)
        self._bytes = np.zeros(layout.itemsize, np.uint8)
        record = self._bytes.view(layout)
        self._fields = {
            spec.name: {name: record[spec.name][name][0] for name in layout[spec.name].fields}  # type: ignore[union-attr]
            for spec in policies
        }
        self._seats = {agent: (spec, i) for spec in policies for i, agent in enumerate(spec.agents)}
        self._has_state = bool(policies[0].env.state_size)
        self._info_keys = policies[0].env.info_keys
        self._present: list[Any] = []
        self._absent: dict[Any, bool] = {}
        """Those that have acted in this episode, and whether they left without a word."""
        self._age = 0
        self.observation_space = spaces.Box(0, 255, self._bytes.shape, np.uint8)
        self.action_space = spaces.Box(-np.inf, np.inf, (self._spans[policies[-1].name].stop,))

    def describe(self) -> EnvInfo:
        limit = getattr(getattr(self.env, "unwrapped", self.env), "max_cycles", None)
        horizon = min((steps for steps in (self._horizon, limit) if steps), default=None)
        spaces = self.observation_space, self.action_space
        return EnvInfo(*spaces, horizon, info_keys=self._info_keys, team=self._policies)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        """What the last step did stays in the record, since the sampler has yet to read it."""
        observations, infos = self.env.reset(seed=seed)
        if not self.env.agents:
            raise TrainingError("The env has no agents after reset(). It needs at least one.")
        self._age, self._absent = 0, {}
        self._admit(list(self.env.agents), observations, infos, self._state())
        return self._bytes, infos

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        observations, rewards, terminations, truncations, infos = self.env.step(
            self._actions_of_those_present(action)
        )
        self._age += 1
        state = self._state()
        ended = {a for a in self._present if terminations.get(a) or truncations.get(a)}
        staying = [agent for agent in self.env.agents if agent not in ended]
        staying = [] if self._age == self._horizon else staying
        cut_short = False
        self._pay_the_absent(rewards, terminations)
        for agent in self._present:
            spec, seat = self._seats[agent]
            fields, terminated = self._fields[spec.name], bool(terminations.get(agent))
            # An agent that leaves without a word has not said that its future is worthless.
            truncated = agent not in staying and not terminated
            fields["reward"][seat] = np.asarray(rewards.get(agent, 0)).item()
            fields["terminated"][seat], fields["truncated"][seat] = terminated, truncated
            if self._info_keys:
                fields["reported"][seat] = self._reported(agent, infos)
            if agent not in staying:
                fields["success"][seat] = success_in(infos.get(agent))  # None becomes NaN
                self._absent[agent] = agent not in ended
            if truncated:
                cut_short, fields["final_obs"][seat] = True, fields["obs"][seat]
                if agent in observations:
                    fields["final_obs"][seat] = self._encode(agent, observations, infos, state)
        own_infos = {agent: infos[agent] for agent in self._present if agent in infos}
        self._admit(staying, observations, infos, state)
        total = float(sum(np.asarray(reward).item() for reward in rewards.values()))
        return self._bytes, total, not (staying or cut_short), cut_short and not staying, own_infos

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _pay_the_absent(self, rewards: Mapping[Any, Any], terminations: Mapping[Any, Any]) -> None:
        """The stepper adds what is written here to each one's last decision."""
        for fields in self._fields.values():
            fields["reward"][:], fields["terminated"][:] = 0, False
        for agent, was_waiting in self._absent.items():
            spec, seat = self._seats[agent]
            fields = self._fields[spec.name]
            fields["reward"][seat] = np.asarray(rewards.get(agent, 0)).item()
            fields["terminated"][seat] = was_waiting and bool(terminations.get(agent))

    def _actions_of_those_present(self, packed: np.ndarray) -> dict[Any, Any]:
        actions: dict[Any, Any] = {}
        for spec in self._policies:
            codec = spec.env.actions
            samples = packed[self._spans[spec.name]].reshape(spec.seats, *codec.shape)
            actions |= zip(spec.agents, codec.decode_each(samples.astype(codec.dtype)), strict=True)
        return {agent: actions[agent] for agent in self._present}

    def _admit(self, agents: list[Any], observations: Any, infos: Any, state: Any) -> None:
        self._present = agents
        for fields in self._fields.values():
            fields["present"][:] = False
        for agent in agents:
            if agent not in self._seats or agent not in observations:
                problem = (
                    "has no observation" if agent in self._seats else "is not a possible agent"
                )
                raise TrainingError(f"The env lists {agent} in its agents, and it {problem}.")
            spec, seat = self._seats[agent]
            fields = self._fields[spec.name]
            fields["obs"][seat] = self._encode(agent, observations, infos, state)
            fields["present"][seat] = True

    def _reported(self, agent: Any, infos: Mapping[Any, Any]) -> list[float]:
        try:
            return numbers_in(infos.get(agent), self._info_keys)
        except ValueError as error:
            raise TrainingError(f"For the agent {agent}, {error}.") from None

    def _state(self) -> np.ndarray | None:
        return np.ravel(self.env.state()) if self._has_state else None

    def _encode(
        self, agent: Any, observations: Mapping[Any, Any], infos: Mapping[Any, Any], state: Any
    ) -> np.ndarray:
        codec = self._seats[agent][0].env.observations
        mask = infos.get(agent, {}).get(MASK_KEY, np.ones(codec.mask_size))
        try:
            stored = codec.encode(observations[agent], mask)
        except ValueError as error:
            raise TrainingError(f"For the agent {agent}, {error}.") from None
        if codec.state is not None:
            codec.float_region(stored[None])[0, codec.mask_size :][codec.state.span] = state
        return stored
