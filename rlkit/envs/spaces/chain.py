"""Actions whose parts are chosen one after another, or that point at an observation's items."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from rlkit.envs.spaces.actions import ActionCodec, Choices
from rlkit.envs.spaces.flat_masks import flat_mask, legal_in
from rlkit.envs.spaces.nested import Path, dotted
from rlkit.envs.spaces.options import LONE_ACTION, SpaceOptions
from rlkit.errors import ConfigError, did_you_mean


class Link(NamedTuple):
    """One discrete choice, or all the values of one Box."""

    path: Path
    columns: slice
    """Where it is in a sampled action."""
    options: int
    """How many options the space has. It is 0 for a Box."""
    points_at: str | None

    @property
    def name(self) -> str:
        return dotted(self.path, LONE_ACTION)


class ActionChain:
    """The links of an action, in the order in which they are chosen."""

    def __init__(self, space: Space[Any], actions: ActionCodec, options: SpaceOptions) -> None:
        self.is_one_choice, self.is_bounded = not actions.shape, options.is_bounded
        self._actions = actions
        parts = {dotted(path, LONE_ACTION): (path, part) for path, part in actions.leaves}
        for name in options.points_at:
            _require_part("model.points_at", name, parts)
            if not isinstance(parts[name][1].space, spaces.Discrete):
                raise ConfigError(
                    f"model.points_at: {name} is {parts[name][1].space}, and only a Discrete "
                    "action can choose an item."
                )
        order = options.action_order or [dotted(path, LONE_ACTION) for path in _paths(space)]
        for name in order:
            _require_part("model.action_order", name, parts)
        if sorted(order) != sorted(parts):
            raise ConfigError(f"model.action_order should list each of {', '.join(parts)} once.")
        self.links: list[Link] = []
        for name in order:
            path, part = parts[name]
            span = actions.spans[part]
            if isinstance(part, Choices):
                for column, count in enumerate(part.counts, span.start):
                    pointed = options.points_at.get(name)
                    self.links.append(Link(path, slice(column, column + 1), count, pointed))
            else:
                self.links.append(Link(path, span, 0, None))
        self.choices = [link for link in self.links if link.options]
        self.pointers = [link for link in self.links if link.points_at]

    def masks(self, given: Any, counts: Sequence[int]) -> list[np.ndarray | None]:
        """Return each choice's mask, fitted to its `counts` of options. None allows them all.

        A mask's last axis is its own choice. Any axes before it are the choices just before.
        """
        fitted: list[np.ndarray | None] = []
        for index, mask in enumerate(self._by_choice(given)):
            if mask is None:
                fitted.append(None)
                continue
            first = index + 1 - mask.ndim
            if not 0 <= first <= index:
                raise ValueError(
                    f"for {self.choices[index].name} has {mask.ndim} axes. It can have one for "
                    f"itself, and one for each of the {index} choices before it"
                )
            for link, size in zip(self.choices[first:], mask.shape, strict=False):
                if size != link.options and not link.points_at:
                    raise ValueError(f"has {size} entries for {link.options} of {link.name}")
            fitted.append(legal := np.zeros(counts[first : index + 1], bool))
            common = tuple(slice(min(sizes)) for sizes in zip(mask.shape, legal.shape, strict=True))
            legal[common] = legal_in(mask[common])
        return fitted

    def _by_choice(self, given: Any) -> list[np.ndarray | None]:
        if given is None:
            return [None] * len(self.choices)
        if self.is_one_choice:
            return [np.ravel(given)]
        is_nested = isinstance(given, Mapping) or (
            isinstance(given, tuple | list) and not all(map(np.isscalar, given))
        )
        if not is_nested:  # one array, laid out as for independent choices
            pieces = _split(given, self._actions.choices)
            return [pieces[link.columns.start] for link in self.choices]
        masks: list[np.ndarray | None] = []
        known = {link.path[:1] for link in self.choices}
        for key in given if isinstance(given, Mapping) else ():
            if (key,) not in known:
                raise ValueError(f"has the key {key!r}, which is no discrete part of the action")
        for path in dict.fromkeys(link.path for link in self.choices):
            counts, own = [link.options for link in self.choices if link.path == path], given
            for key in path:
                own = None if own is None else own.get(key) if hasattr(own, "get") else own[key]
            if own is None:
                masks += [None] * len(counts)
            else:
                masks += _split(own, counts) if len(counts) > 1 else [np.asarray(own)]
        return masks


def has_dead_end(masks: Sequence[np.ndarray | None], counts: Sequence[int]) -> bool:
    """Return whether legal choices can lead to one with no legal option.

    An empty list is no dead end.
    """
    depth = max((mask.ndim for mask in masks if mask is not None), default=0)
    reached = np.ones((), bool)  # over the latest choices, as far back as any mask looks
    for mask, count in zip(masks, counts, strict=True):
        if not (depth and count):
            return False
        legal = np.ones(count, bool) if mask is None else mask
        if (reached & ~legal.any(-1)).any():
            return True
        reached = reached[..., None] & legal
        reached = reached.any(0) if reached.ndim == depth else reached
    return False


def _split(flat: Any, counts: Sequence[int]) -> list[np.ndarray]:
    return np.split(flat_mask(flat, counts), np.cumsum(counts)[:-1])


def _paths(space: Space[Any], path: Path = ()) -> Iterator[Path]:
    """Yield the paths of its leaves, in the order in which the space lists them."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path
        return
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from _paths(part, (*path, key))


def _require_part(key: str, name: str, parts: Mapping[str, Any]) -> None:
    if name == LONE_ACTION and name not in parts:
        raise ConfigError(
            f"{key}: the action has the parts {', '.join(parts)}. Say which of them points, as in "
            f"+{key}.{next(iter(parts))}=KEY."
        )
    if name not in parts:
        raise ConfigError(
            f"{key}: the action has no part {name}.{did_you_mean(name, parts)} "
            f"It has: {', '.join(parts)}."
        )
