"""A PettingZoo AEC env, whose agents take turns, behind the parallel API."""

from collections.abc import Mapping
from typing import Any

from rlkit.errors import TrainingError

ByAgent = dict[Any, Any]


class AgentsWrapper:
    """Passes on what a PettingZoo env has in either of its APIs."""

    def __init__(self, env: Any) -> None:
        self.env, self.metadata = env, getattr(env, "metadata", {})
        self.observation_space, self.action_space = env.observation_space, env.action_space

    @property
    def possible_agents(self) -> Any:
        return self.env.possible_agents

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class Turns(AgentsWrapper):
    """A step is one decision. `agents` has the one whose turn it is, and `waiting` the others."""

    def __init__(self, env: Any, keeps_terminal_obs: bool = False) -> None:
        super().__init__(env)
        self.keeps_terminal_obs = keeps_terminal_obs
        self.agents: list[Any] = []
        self.waiting: list[Any] = []

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        self.env.reset(seed=seed)
        observations, _, _, infos = self._next_turn()
        return observations, infos

    def step(self, actions: Mapping[Any, Any]) -> tuple[ByAgent, ...]:
        self.env.step(actions[self.agents[0]])
        rewards = dict(self.env.rewards)
        observations, terminations, truncations, infos = self._next_turn()
        return observations, rewards, terminations, truncations, infos

    def observe_the_waiting(self) -> ByAgent:
        return {agent: self.env.observe(agent) for agent in self.waiting}

    def state(self) -> Any:
        return self.env.state()

    def _next_turn(self) -> tuple[ByAgent, ...]:
        env = self.env
        terminations, truncations = dict(env.terminations), dict(env.truncations)
        infos = dict(env.infos)
        listed = list(env.agents)
        live = [a for a in listed if not (terminations.get(a) or truncations.get(a))]
        ended = (a for a in listed if a not in live)
        observed = (a for a in ended if self.keeps_terminal_obs or not terminations.get(a))
        observations = {agent: env.observe(agent) for agent in observed}
        self.agents = [self._first_of(live, len(listed))] if live else []
        self.waiting = [agent for agent in live if agent not in self.agents]
        for agent in self.agents:
            observations[agent] = env.observe(agent)
        return observations, terminations, truncations, infos

    def _first_of(self, live: list[Any], most_turns: int) -> Any:
        """Advance to the first agent that has a decision to make.

        An agent whose game has ended is given one more turn, in which it does nothing.
        """
        for _ in range(most_turns):
            if (agent := self.env.agent_selection) in live:
                return agent
            self.env.step(None)
        raise TrainingError(
            f"It stays the turn of {agent}, whose game has ended. The env's step(None) should "
            "remove it, as _was_dead_step does."
        )
