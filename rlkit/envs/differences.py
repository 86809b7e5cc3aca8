"""The differences between two envs that would make one policy act otherwise in them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.actions import Choices, Continuous
from rlkit.envs.spaces.collections import Collection
from rlkit.envs.spaces.nested import Path, spell_path
from rlkit.envs.spaces.parts import Part


def space_differences(then: EnvInfo, now: EnvInfo) -> list[str]:
    """List them in words. A model gets Box observations unscaled, so their bounds are none."""
    return [
        *_compare("observation", then.observations.leaves, now.observations.leaves),
        *_compare("observation", then.observations.collections, now.observations.collections),
        *_compare("action", _fixed_actions(then), _fixed_actions(now)),
        *(
            f"the categories of {name} were {before} and are {after}"
            for name, before in then.options.labels.items()
            if [*map(str, after := now.options.labels.get(name, before))] != [*map(str, before)]
        ),
    ]


def _fixed_actions(env: EnvInfo) -> list[tuple[Path, Any]]:
    """Return the action's parts. Of one that points at items, only its first value matters."""
    pointers = {link.path for link in env.chain.pointers} if env.chain else set()
    return [
        (path, Choices(part.space, 0, part.space.start) if path in pointers else part)
        for path, part in env.actions.leaves
    ]


def stored_differences(then: EnvInfo, now: EnvInfo) -> list[str]:
    """List the differences that matter when a network built for one env reads another's rows."""
    agents = [[str(agent) for spec in env.policies for agent in spec.agents] for env in (then, now)]
    if then.cast and agents[0] != agents[1]:
        return [f"the agents were {', '.join(agents[0])} and are {', '.join(agents[1])}"]
    found = []
    for old, new in zip(then.policies, now.policies, strict=False):
        found += space_differences(old.env, new.env)
        if not found and _layout(old.env) != _layout(new.env):
            found.append(
                "the action mask, the global state or the order of an image's axes differs"
            )
    return found


def _layout(env: EnvInfo) -> tuple[int, ...]:
    codec = env.observations
    return codec.shape if codec.tail is None else (codec.tail.start, codec.tail.shortest)


def _compare(what: str, then: list[tuple[Path, Any]], now: list[tuple[Path, Any]]) -> Iterator[str]:
    old, new = dict(then), dict(now)
    for path in old | new:
        if path not in old or path not in new or not _means_the_same(old[path], new[path]):
            before, after = (
                parts[path].space if path in parts else "absent" for parts in (old, new)
            )
            yield f"the {what}{spell_path(path)} was {before} and is {after}"


def _means_the_same(old: Any, new: Any) -> bool:
    return type(old) is type(new) and all(map(np.array_equal, _meaning(old), _meaning(new)))


def _meaning(part: Part | Collection | Choices | Continuous) -> list[Any]:
    if isinstance(part, Collection):
        inner = [leaf for features in part.features for leaf in features.leaves]
        paths = repr([path for path, _ in inner])
        return [repr(part.shape), paths, *(x for _, leaf in inner for x in _meaning(leaf))]
    if isinstance(part, Choices):
        return [part.counts, part.start]
    if isinstance(part, Continuous):
        return [part.is_integer, np.array([part.centre, part.radius], np.float32)]
    space: Space[Any] = part.space
    counts = np.ravel(getattr(space, "nvec", ()))
    shape = sorted(part.shape) if len(part.shape) == 3 else part.shape  # channels first or last
    return [shape, part.spans_a_byte, counts, getattr(space, "start", 0)]
