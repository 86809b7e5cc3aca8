"""Other kinds of spaces, put in terms of the basic ones where an env meets rlkit.

All else sees only basic spaces: workers, the tape, models, logs and exports. A space that stands in
for another carries a note of its adapter, so that a saved policy can convert values too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from copy import copy
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from rlkit.envs.spaces.collections import is_text
from rlkit.errors import ConfigError
from rlkit.importing import import_object

NOTE = "rlkit_adapter"
_BASIC = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Graph
_ITEMS = None  # the key of a Sequence's one part

Adapters = Mapping[str, Any]
"""By name, each registered class, or the `module:Class` that stands for it."""


class SpaceAdapter(ABC):
    """The base class of adapters, which put a kind of space in terms of the basic ones.

    Those are Box, Discrete, MultiDiscrete, MultiBinary, Sequence, Graph and Text, alone or in a
    Dict or a Tuple. Make an adapter by `cls(space, **settings)`. A saved policy makes it again from
    those two, so the settings are numbers and text, in lists and dicts.
    """

    space: Any
    """The basic space that stands in for the env's."""
    settings: dict[str, Any]
    """Whatever else it needs to convert values."""

    def __init__(self, space: Space[Any], **settings: Any) -> None:
        self.space, self.settings = space, settings

    @classmethod
    @abstractmethod
    def of(cls, space: Space[Any]) -> Self | None:
        """Return an adapter for a space that is not basic, or None if it is of another kind."""

    def observe(self, value: Any) -> Any:
        """Return an observation of the env as a value of `space`. None is a blank part."""
        raise ConfigError(f"{type(self).__name__} is only for actions: it has no observe method.")

    def act(self, value: Any) -> Any:
        """Return a value of `space` as the env's action."""
        raise ConfigError(f"{type(self).__name__} is only for observations: it has no act method.")


class Note(NamedTuple):
    """On a space: which adapter made it."""

    name: str
    settings: dict[str, Any]
    kind: type[SpaceAdapter] | None = None
    """None in a space from a checkpoint, which holds no code."""


def adapted(space: Any, adapters: Adapters, keys: Collection[str] | None = None) -> Any:
    """Return the space with basic ones in place of those that an adapter takes.

    Of a Dict, only these `keys` matter. A space that needs no adapter is returned itself.
    """
    if isinstance(space, _BASIC) or not isinstance(space, Space) or is_text(space):
        return space
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.Sequence):
        old = _parts(space)
        is_read = {key: keys is None or not isinstance(key, str) or key in keys for key in old}
        new = {key: adapted(x, adapters) if is_read[key] else x for key, x in old.items()}
        if all(new[key] is old[key] for key in old):
            return space
        if isinstance(space, spaces.Sequence):
            return spaces.Sequence(new[_ITEMS])
        is_a_dict = isinstance(space, spaces.Dict)
        return spaces.Dict(list(new.items())) if is_a_dict else spaces.Tuple(new.values())
    for name, kind in adapters.items():
        kind = import_object(kind, f"The space adapter {name}") if isinstance(kind, str) else kind
        if (adapter := kind.of(space)) is not None:
            basic = copy(adapted(adapter.space, adapters))
            if hasattr(basic, NOTE):
                raise ConfigError(
                    f"The space adapter {name} gave {adapter.space}, not a basic one."
                )
            setattr(basic, NOTE, Note(name, adapter.settings, kind))
            return basic
    return space


def _parts(space: Space[Any]) -> dict[Any, Any]:
    if isinstance(space, spaces.Sequence):  # an array of stacked items is of no other kind
        return {} if space.stack else {_ITEMS: space.feature_space}
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else {}


class Conversion:
    """Converts the values of an adapted space. It is false if they need none."""

    def __init__(
        self, space: Space[Any], load: Callable[[str], Any] | None = None, is_inside: bool = False
    ) -> None:
        """`load` gives by name the adapters of a space from a checkpoint."""
        self._space, self._adapter = space, None
        if note := getattr(space, NOTE, None):
            kind: Any = note.kind or (load and load(note.name))
            self._adapter, is_inside = kind(space, **note.settings), True
        parts = ((key, Conversion(part, load, is_inside)) for key, part in _parts(space).items())
        self._parts = {key: part for key, part in parts if part or is_inside}

    def __bool__(self) -> bool:
        return bool(self._adapter or self._parts)

    def observe(self, value: Any) -> Any:
        if value is None:
            return _blank(self._space)
        value = self._adapter.observe(value) if self._adapter else value
        return self._in_parts(Conversion.observe, value)

    def act(self, value: Any) -> Any:
        value = self._in_parts(Conversion.act, value)
        return self._adapter.act(value) if self._adapter else value

    def _in_parts(self, convert: Callable[["Conversion", Any], Any], value: Any) -> Any:
        parts = self._parts
        if not parts:
            return value
        if _ITEMS in parts:
            return tuple(convert(parts[_ITEMS], item) for item in value)
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
        converted = {key: convert(parts[key], x) if key in parts else x for key, x in pairs}
        return converted if isinstance(value, Mapping) else tuple(converted.values())


def _blank(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _blank(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space))
    if isinstance(space, spaces.Graph):
        return spaces.GraphInstance(np.zeros(0), None, None)
    if space.shape is None:
        return () if isinstance(space, spaces.Sequence) else ""
    return np.full(space.shape, getattr(space, "start", 0), space.dtype)


def with_basic_spaces(env: Any, adapters: Adapters, keys: Collection[str] | None) -> Any:
    """Wrap a Gymnasium or PettingZoo env, if it has a space that one of the adapters takes."""
    if callable(env.observation_space):
        team = _AdaptedAgents(env, adapters, keys)
        return team if any([*team.seen.values(), *team.done.values()]) else env
    seen, actions = (
        adapted(env.observation_space, adapters, keys),
        adapted(env.action_space, adapters),
    )
    is_basic = seen is env.observation_space and actions is env.action_space
    return env if is_basic else _Adapted(env, seen, actions)


class _Adapted(gym.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: Any, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = observation_space, action_space
        self._seen, self._done = Conversion(observation_space), Conversion(action_space)

    def observation(self, observation: Any) -> Any:
        return self._seen.observe(observation)

    def step(self, action: Any) -> Any:
        return super().step(self._done.act(action))


class _AdaptedAgents:
    """A PettingZoo env, whose agents act together or take turns."""

    def __init__(self, env: Any, adapters: Adapters, keys: Collection[str] | None) -> None:
        self.env, agents, self._has_turns = env, env.possible_agents, hasattr(env, "agent_iter")
        seen = {agent: adapted(env.observation_space(agent), adapters, keys) for agent in agents}
        done = {agent: adapted(env.action_space(agent), adapters) for agent in agents}
        self.observation_space, self.action_space = seen.__getitem__, done.__getitem__
        self.seen, self.done = ({a: Conversion(x) for a, x in of.items()} for of in (seen, done))

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # as while it is unpickled
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        return result if self._has_turns else self._observed(*result)

    def step(self, actions: Any) -> Any:
        if self._has_turns:
            own = self.done[self.env.agent_selection]
            return self.env.step(None if actions is None else own.act(actions))
        actions = {agent: self.done[agent].act(action) for agent, action in actions.items()}
        return self._observed(*self.env.step(actions))

    def observe(self, agent: Any) -> Any:
        return None if (seen := self.env.observe(agent)) is None else self.seen[agent].observe(seen)

    def _observed(self, observations: Any, *rest: Any) -> Any:
        own = {a: self.seen[a].observe(x) for a, x in observations.items() if a in self.seen}
        return own, *rest
