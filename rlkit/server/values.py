"""The conversion of the protocol's JSON to and from the values of spaces."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit.server.protocol import LARGEST_NUMBER


def from_json(space: Space[Any] | None, value: Any, name: str, slack: int | None = None) -> Any:
    """Return the value with arrays for its numbers. Their shapes are checked later.

    With a `slack`, a float may be outside its bounds by only that many times their distance.
    """
    if isinstance(space, spaces.Graph):
        return _graph(space, value, name, slack)
    if isinstance(space, spaces.Sequence):
        # Stacked items may come as Gymnasium has them, with a list for each part.
        is_by_part = space.stack and isinstance(space.feature_space, spaces.Tuple)
        if is_by_part or not isinstance(value, list):
            return from_json(space.feature_space, value, name, slack)
        stacked = _stacked(space.feature_space, value, name, slack)
        if space.stack or isinstance(stacked, np.ndarray):
            return stacked
        return tuple(_separate(stacked))
    if isinstance(value, dict) and isinstance(space, spaces.Dict):
        if unknown := value.keys() - space.keys():
            raise ValueError(f"{name} has the key {min(unknown)[:64]!r}, and its space does not")
        return {
            key: mask_from_json(x, f"{name}.{key}")
            if key == "action_mask"
            else from_json(space[key], x, f"{name}.{key}", slack)
            for key, x in value.items()
        }
    if isinstance(value, list) and isinstance(space, spaces.Tuple) and value:
        if len(value) != len(space):
            raise ValueError(f"{name} has {len(value)} parts, and its space has {len(space)}")
        return tuple(from_json(space[at], x, f"{name}[{at}]", slack) for at, x in enumerate(value))
    # A category may have a name, and MiniGrid's missions have a space of their own.
    if isinstance(value, str) and not isinstance(space, spaces.Box | None):
        return value
    return _numbers(space, value, name, slack)


def mask_from_json(value: Any, name: str) -> Any:
    """Return a mask. An action with parts may have one for each, or null to allow everything."""
    if value is None:
        return None
    if isinstance(value, dict):
        return {key: mask_from_json(x, f"{name}.{key}") for key, x in value.items()}
    if isinstance(value, list) and {list, dict, type(None)} & _kinds(np.array(value, object)):
        return tuple(mask_from_json(x, f"{name}[{index}]") for index, x in enumerate(value))
    return _numbers(None, value, name, None)


def _stacked(space: Space[Any], items: list[Any], name: str, slack: int | None) -> Any:
    """Return an array for each part of the items. One for each item would stall the server."""
    if isinstance(space, spaces.Dict):
        keys = set(space.keys())
        if not all(type(item) is dict and item.keys() == keys for item in items):
            raise ValueError(f"each item of {name} should be an object with {', '.join(space)}")
        return {
            key: _stacked(part, [item[key] for item in items], f"{name}.{key}", slack)
            for key, part in space.items()
        }
    if isinstance(space, spaces.Tuple):
        if not all(type(item) is list and len(item) == len(space) for item in items):
            raise ValueError(f"each item of {name} should be a list of {len(space)} parts")
        return tuple(
            _stacked(part, [item[at] for item in items], f"{name}.{at}", slack)
            for at, part in enumerate(space)
        )
    return _numbers(space, items, name, slack)


def _separate(stacked: Any) -> Iterable[Any]:
    if isinstance(stacked, dict):
        rows = _separate(tuple(stacked.values()))
        return (dict(zip(stacked, row, strict=True)) for row in rows)
    return zip(*map(_separate, stacked), strict=True) if isinstance(stacked, tuple) else stacked


def _graph(space: spaces.Graph, value: Any, name: str, slack: int | None) -> spaces.GraphInstance:
    own = {"nodes": space.node_space, "edges": space.edge_space, "edge_links": None}
    if not isinstance(value, dict) or value.get("nodes") is None or value.keys() - own.keys():
        raise ValueError(f"{name} should be an object with nodes, edges and edge_links")
    parts: Any = (
        None if value.get(key) is None else from_json(part, value[key], f"{name}.{key}", slack)
        for key, part in own.items()
    )
    return spaces.GraphInstance(*parts)


def _numbers(space: Space[Any] | None, value: Any, name: str, slack: int | None) -> np.ndarray:
    # As objects first. NumPy would give every entry the room that the longest string needs.
    entries = np.array(value, object)
    if list in (kinds := _kinds(entries)):
        raise ValueError(f"{name} has rows of different lengths")
    if not kinds <= {int, float, bool}:
        is_a_number = [type(entry) in (int, float, bool) for entry in entries.flat]
        _require(np.array(is_a_number), entries, name, "should hold only numbers")
    is_half = isinstance(space, spaces.Box) and space.dtype == np.float16
    largest = float(np.finfo(np.float16).max) if is_half else LARGEST_NUMBER
    with np.errstate(invalid="ignore"):
        is_usable = np.abs(entries) <= largest
    _require(is_usable, entries, name, f"takes finite numbers of at most {largest:g} in size")
    array = entries.astype(float if float in kinds else np.int64)
    if isinstance(space, spaces.MultiBinary):
        _require((array == 0) | (array == 1), entries, name, "takes only 0 and 1")
    if not isinstance(space, spaces.Box):
        return array
    if array.shape[array.ndim - len(space.shape) :] != space.shape:
        return array
    if np.issubdtype(space.dtype, np.integer):  # it may hold ids, for a table of just that size
        is_inside = (array >= space.low) & (array <= space.high) & (array % 1 == 0)
        _require(is_inside, entries, name, "takes whole numbers within the bounds of its space")
    elif slack is not None:
        low, high = (bound.astype(float).clip(-1e300, 1e300) for bound in (space.low, space.high))
        room = slack * np.maximum(high - low, 1)
        is_near = (array >= low - room) & (array <= high + room)
        _require(is_near, entries, name, "has to stay near the bounds of its space")
    return array


def _kinds(entries: np.ndarray) -> set[type]:
    return set(map(type, entries.flat))


def _require(is_sound: Any, entries: np.ndarray, name: str, rule: str) -> None:
    if not np.all(is_sound):
        index = np.unravel_index(np.argmin(is_sound), entries.shape)
        where = name + "".join(f"[{number}]" for number in index)
        raise ValueError(f"{where} is {json.dumps(entries[index])[:40]}, and {name} {rule}")


def to_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_json(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(part) for part in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
