"""A global state for an env that has none: all its agents' observations, end to end."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.multi_agent.turns import AgentsWrapper, ByAgent, Turns
from rlkit.errors import ConfigError


def has_state(env: Any) -> bool:
    """Return whether the env has a `state()` of its own. Finding out takes one reset."""
    env.reset(seed=0)
    try:
        env.state()
    except NotImplementedError:
        return False
    except AttributeError as error:
        if error.name != "state":  # a fault inside the env's own method
            raise
        return False
    return True


def with_joined_state(env: Any, needed_by: str) -> Any:
    joiner = _Joiner(env, needed_by)
    return _JoinedTurns(env, joiner) if isinstance(env, Turns) else _JoinedParallel(env, joiner)


class _Joiner:
    """Each possible agent has a fixed place, which holds zeros while that agent sees nothing."""

    def __init__(self, env: Any, needed_by: str) -> None:
        self._agents = list(env.possible_agents)
        self._spaces = [env.observation_space(agent) for agent in self._agents]
        self._bounds = [0]
        for agent, space in zip(self._agents, self._spaces, strict=True):
            if not space.is_np_flattenable:
                raise ConfigError(
                    f"{needed_by} needs a global state of a fixed size, and {agent} observes "
                    f"{space}. Give the env a state() method."
                )
            self._bounds.append(self._bounds[-1] + spaces.flatdim(space))
        self._is_a_box = [isinstance(space, spaces.Box) for space in self._spaces]
        self._scale = np.concatenate([_scale_of(space) for space in self._spaces])

    def join(self, observations: ByAgent) -> np.ndarray:
        state = np.zeros(self._bounds[-1])
        for index, agent in enumerate(self._agents):
            if agent in observations:
                if self._is_a_box[index]:
                    flat: Any = np.ravel(observations[agent])
                else:
                    flat = spaces.flatten(self._spaces[index], observations[agent])
                state[self._bounds[index] : self._bounds[index + 1]] = flat
        return state * self._scale


class _JoinedParallel(AgentsWrapper):
    """A parallel env, which remembers its latest observations."""

    def __init__(self, env: Any, joiner: _Joiner) -> None:
        super().__init__(env)
        self._joiner, self._state = joiner, joiner.join({})

    @property
    def agents(self) -> Any:
        return self.env.agents

    def reset(self, seed: int | None = None) -> Any:
        result = self.env.reset(seed=seed)
        self._state = self._joiner.join(result[0])
        return result

    def step(self, actions: ByAgent) -> Any:
        result = self.env.step(actions)
        self._state = self._joiner.join(result[0])
        return result

    def state(self) -> np.ndarray:
        return self._state


class _JoinedTurns(Turns):
    """An env with turns, where those who wait are asked what they see too."""

    def __init__(self, turns: Turns, joiner: _Joiner) -> None:
        super().__init__(turns.env, turns.keeps_terminal_obs)
        self._joiner = joiner

    def state(self) -> np.ndarray:
        return self._joiner.join({agent: self.env.observe(agent) for agent in self.env.agents})


def _scale_of(space: Any) -> np.ndarray:
    """Return a factor for each flattened feature. A run with pixels does not standardise them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate([_scale_of(part) for part in parts])
    has_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
    has_bytes = has_bytes and bool((space.high == 255).all())
    return np.full(spaces.flatdim(space), 1 / 255 if has_bytes else 1.0)
