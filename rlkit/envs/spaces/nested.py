"""Dict and Tuple spaces as trees: dicts and lists, with anything else as a leaf."""

from collections.abc import Callable, Collection, Iterator
from functools import reduce
from operator import getitem
from typing import Any

from gymnasium import Space, spaces

Path = tuple[str | int, ...]


def as_tree(space: Space[Any]) -> Any:
    """Keys are sorted, so that the order in which an env lists them does not matter."""
    if isinstance(space, spaces.Dict):
        return {key: as_tree(space[key]) for key in sorted(space.keys(), key=str)}
    if isinstance(space, spaces.Tuple):
        return [as_tree(part) for part in space]
    return space


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, dict | list):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(branch, (*path, key))
    else:
        yield path, tree


def map_leaves(function: Callable[[Any], Any], tree: Any, sequence: type = list) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch, sequence) for key, branch in tree.items()}
    if isinstance(tree, list):
        return sequence(map_leaves(function, branch, sequence) for branch in tree)
    return function(tree)


def at(value: Any, path: Path) -> Any:
    return reduce(getitem, path, value)


def spell_path(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)


def is_under(path: Path, keys: Collection[str]) -> bool:
    """Return whether a leaf lies under one of these keys of the outermost Dict."""
    return bool(path) and path[0] in keys


def leaf_name(root: str, path: Path) -> str:
    """Name a leaf as tables, labels and exported policies do: `obs`, or `obs.shop.0`."""
    return ".".join([root, *map(str, path)])


def dotted(path: Path, root: str) -> str:
    """Name a leaf as config keys do: `jobs`, `shop.0`, or `root` for a space with no parts."""
    return ".".join(map(str, path)) or root
