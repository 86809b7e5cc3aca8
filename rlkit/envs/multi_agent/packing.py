"""A PettingZoo env as one Gymnasium env, so that copies and workers step it unchanged.

Its observation is the bytes of one record. Its action is every seated agent's, end to end. Its
reward is the sum of the trained agents'. The env compiler compiles all this with the env.
"""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlkit.envs.info import Cast, EnvInfo, Traits
from rlkit.envs.multi_agent.record import GAME, action_spans, record_layout
from rlkit.envs.multi_agent.seats import Seating, Table
from rlkit.envs.multi_agent.tuple_agents import TupleAgents
from rlkit.envs.multi_agent.turns import ByAgent, Turns
from rlkit.envs.reports import numbers_in, success_in
from rlkit.errors import TrainingError
from rlkit.seeding import Stream, generator

_NUMBER = int | float | np.number


class PackedTeam(gym.Env[np.ndarray, np.ndarray]):
    """A PettingZoo env whose agents' observations and actions are packed into arrays."""

    def __init__(
        self,
        env: Any,
        cast: Cast,
        horizon: int | None,
        info_keys: tuple[str, ...],
        keeps_terminal_obs: bool = False,
    ) -> None:
        self._keeps_terminal_obs = keeps_terminal_obs
        self.env, self._cast, self._horizon, self._info_keys = env, cast, horizon, info_keys
        self.metadata = getattr(env, "metadata", {})
        layout, (spans, width) = record_layout(cast), action_spans(cast.seated)
        self._bytes = np.zeros(layout.itemsize, np.uint8)
        record = self._bytes.view(layout)
        self._tables = [Table(spec, record[spec.name], spans[spec.name]) for spec in cast.seated]
        self._final_returns, self._sides = record[GAME]["returns"][0], record[GAME]["sides"][0]
        self._seating, self._rng = Seating(cast, env, self._tables), generator(0, Stream.GAMES)
        self._takes_turns = isinstance(env, Turns)
        self._has_state = any(spec.env.state_size for spec in cast.seated)
        self.observation_space = spaces.Box(0, 255, self._bytes.shape, np.uint8)
        self.action_space = spaces.Box(-np.inf, np.inf, (width,))

    def describe(self, has_joined_state: bool = False) -> EnvInfo:
        limit = getattr(getattr(self.env, "unwrapped", self.env), "max_cycles", None)
        limit = limit and limit * (len(self._cast.agents) if self._takes_turns else 1)
        inner = getattr(self.env, "env", None)  # if the state is joined
        has_one_info = isinstance(self.env, TupleAgents) or isinstance(inner, TupleAgents)
        return EnvInfo(
            self.observation_space,
            self.action_space,
            min((steps for steps in (self._horizon, limit) if steps), default=None),
            info_keys=self._info_keys,
            takes_turns=self._takes_turns,
            traits=Traits(has_one_info=has_one_info, has_joined_state=has_joined_state),
            cast=self._cast,
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        """Reset the env.

        The last step stays in the record, since the sampler has yet to read it.
        """
        observations, infos = self.env.reset(seed=seed)
        if not self.env.agents:
            raise TrainingError("The env has no agents after reset(). It needs at least one.")
        self._rng = self._rng if seed is None else generator(seed, Stream.GAMES)
        self._seating.deal(self._rng)
        self._age, self._returns = 0, dict.fromkeys(self._cast.agents, 0.0)
        self._open: dict[Any, float] = {}
        """Those whose latest decision is not complete, and what it has earned so far."""
        self._absent: dict[Any, bool] = {}
        """Those that have acted in this episode and left, and whether that was without a word."""
        self._admit(list(self.env.agents), observations, infos, self._state())
        return self._bytes, infos

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Any]:
        observations, rewards, terminations, truncations, infos = self.env.step(
            self._actions_of_those_present(action)
        )
        self._age += 1
        for agent in self._present:
            self._open[agent] = 0.0
        total, state = self._pay(rewards, terminations), self._state()
        ended = {a for a in self._open if terminations.get(a) or truncations.get(a)}
        staying = [agent for agent in self.env.agents if agent not in ended]
        waiting = self.env.waiting if self._takes_turns else ()
        if self._age == self._horizon:
            if waiting:
                observations |= self.env.observe_the_waiting()
            staying, waiting = [], ()
        closing, cut_short = [agent for agent in self._open if agent not in waiting], False
        for agent in closing:
            terminated = bool(terminations.get(agent))
            # An agent that leaves without a word has not said that its future is worthless.
            truncated = agent not in staying and not terminated
            cut_short |= truncated
            self._close(agent, terminated, truncated, observations, infos, state)
            if agent not in staying:
                self._absent[agent] = agent not in ended
        if not staying:
            self._end_game()
        seating = self._seating
        told = (agent for agent in closing if agent in infos and agent not in seating.untrained)
        own_infos = {seating.roles[agent]: infos[agent] for agent in told}
        self._admit(staying, observations, infos, state)
        return self._bytes, total, not (staying or cut_short), cut_short and not staying, own_infos

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _actions_of_those_present(self, packed: np.ndarray) -> ByAgent:
        actions, decoded = {}, {}
        for agent in self._present:
            if agent in self._seen_by_players:
                seen, info = self._seen_by_players[agent]
                actions[agent] = self._seating.players[agent].act(agent, seen, info, self._rng)
                continue
            table, seat = self._seating.places[agent]
            if table not in decoded:
                decoded[table] = table.decode(packed)
            actions[agent] = decoded[table][seat]
        return actions

    def _pay(self, rewards: Mapping[Any, Any], terminations: Mapping[Any, Any]) -> float:
        """Return the trained agents' sum. The stepper adds an absent one's to its last decision."""
        for table in self._tables:
            table.clear_outcomes()
        total, places = 0.0, self._seating.places
        for agent, paid in rewards.items():
            if not (
                reward := float(paid if isinstance(paid, _NUMBER) else np.asarray(paid).item())
            ):
                continue
            total += 0.0 if agent in self._seating.untrained else reward
            if agent in self._returns:
                self._returns[agent] += reward
            if agent in self._open:
                self._open[agent] += reward
            elif agent in places and (agent in self._absent or self._takes_turns):
                table, seat = places[agent]
                (table.reward if agent in self._absent else table.credit)[seat] = reward
        for agent, left_without_a_word in self._absent.items():
            if left_without_a_word and terminations.get(agent) and agent in places:
                table, seat = places[agent]
                table.terminated[seat] = True
        return total

    def _close(
        self,
        agent: Any,
        terminated: bool,
        truncated: bool,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        state: Any,
    ) -> None:
        reward = self._open.pop(agent)
        if agent in self._seating.players:
            return
        (table, seat), info = self._seating.places[agent], infos.get(agent)
        table.closes[seat], table.reward[seat] = True, reward
        table.terminated[seat], table.truncated[seat] = terminated, truncated
        if self._info_keys:
            table.reported[seat] = self._reported(agent, info)
        if terminated or truncated:
            success = success_in(info) if info else None
            table.success[seat] = math.nan if success is None else success
        if terminated and self._keeps_terminal_obs and agent not in observations:
            raise TrainingError(
                f"The env gave {agent} no observation as it terminated, and algorithm.hindsight "
                "and transform_draw read that one. Return it."
            )
        if truncated and agent not in observations:
            table.final_obs[seat] = table.obs[seat]
        elif truncated or (terminated and self._keeps_terminal_obs):
            table.show(seat, agent, observations[agent], info, state, True)

    def _end_game(self) -> None:
        for index, earned in enumerate(self._returns.values()):
            self._final_returns[index], self._sides[index] = earned, self._seating.sides[index]
        if self._takes_turns:
            for agent, (table, seat) in self._seating.places.items():
                table.sat_out[seat] = agent not in self._absent

    def _admit(self, agents: list[Any], observations: Any, infos: Any, state: Any) -> None:
        self._present, places = agents, self._seating.places
        self._seen_by_players: ByAgent = {}
        for table in self._tables:
            table.clear_presence()
        for agent in agents:
            if agent not in self._returns or agent not in observations:
                is_known = agent in self._returns
                problem = "has no observation" if is_known else "is not a possible agent"
                raise TrainingError(f"The env lists {agent} in its agents, and it {problem}.")
            self._absent.pop(agent, None)
            if agent in self._seating.players:
                self._seen_by_players[agent] = observations[agent], infos.get(agent, {})
            else:
                table, seat = places[agent]
                table.show(seat, agent, observations[agent], infos.get(agent), state, False)
                table.present[seat] = True
        for agent, (table, seat) in places.items():
            table.waits[seat], table.away[seat] = agent in self._open, agent in self._absent

    def _reported(self, agent: Any, info: Any) -> list[float]:
        try:
            return numbers_in(info, self._info_keys)
        except ValueError as error:
            raise TrainingError(f"For the agent {agent}, {error}.") from None

    def _state(self) -> np.ndarray | None:
        return np.ravel(self.env.state()) if self._has_state else None
