"""An env's spaces as tensors and plain data, so that a saved policy needs no env."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from rlkit.checkpoints.storable import from_storable, to_storable
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.adapters import NOTE, Note
from rlkit.envs.spaces.collections import is_text
from rlkit.envs.spaces.options import SpaceOptions

_LONGEST_TEXT = 1000  # for a space of strings that does not say; no length is ever checked
_SPACE_ARGUMENTS = {
    spaces.Box: ("low", "high"),
    spaces.Discrete: ("n", "start"),
    spaces.MultiDiscrete: ("nvec", "start"),
    spaces.MultiBinary: ("n",),
}


def describe_env(env: EnvInfo) -> dict[str, Any]:
    return {
        "observation_space": _describe(env.observation_space),
        "action_space": _describe(env.action_space),
        "has_mask_method": env.has_mask_method,
        "state_size": env.state_size,
        "info_keys": list(env.info_keys),
        "flat_boards": env.flat_boards,
        "is_float64": env.is_float64,
        "options": asdict(env.options),
    }


def rebuild_env(described: dict[str, Any]) -> EnvInfo:
    return EnvInfo(
        _rebuild(described["observation_space"]),
        _rebuild(described["action_space"]),
        has_mask_method=described["has_mask_method"],
        state_size=described["state_size"],
        info_keys=tuple(described["info_keys"]),
        flat_boards=described["flat_boards"],
        is_float64=described["is_float64"],
        options=_rebuild_options(described["options"]),
    )


def _rebuild_options(saved: dict[str, Any]) -> SpaceOptions:
    options: dict[str, Any] = {n: tuple(x) if type(x) is list else x for n, x in saved.items()}
    return SpaceOptions(**options)


def _describe(space: Space[Any]) -> dict[str, Any]:
    note = getattr(space, NOTE, None)
    adapter = note and to_storable([note.name, note.settings], f"The space adapter {note.name}")
    return _class_and_arguments(space) | ({"adapter": adapter} if adapter else {})


def _class_and_arguments(space: Space[Any]) -> dict[str, Any]:
    """Return the space's class, and the arguments that would make it again."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: _describe(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [_describe(part) for part in space]}
    if isinstance(space, spaces.Sequence):
        return {"type": "Sequence", "item": _describe(space.feature_space), "stack": space.stack}
    if isinstance(space, spaces.Graph):
        edges = None if space.edge_space is None else _describe(space.edge_space)
        return {"type": "Graph", "nodes": _describe(space.node_space), "edges": edges}
    if is_text(space):
        return {"type": "Text", "max_length": getattr(space, "max_length", _LONGEST_TEXT)}
    if not isinstance(space, tuple(_SPACE_ARGUMENTS)):
        return {"type": "Unread"}
    kind, names = next(entry for entry in _SPACE_ARGUMENTS.items() if isinstance(space, entry[0]))
    arguments = {name: torch.from_numpy(np.array(getattr(space, name))) for name in names}
    return {"type": kind.__name__, "dtype": str(space.dtype), **arguments}


def _rebuild(described: dict[str, Any]) -> Space[Any]:
    space = _made(described)
    if "adapter" in described:
        setattr(space, NOTE, Note(*from_storable(described["adapter"])))
    return space


def _made(described: dict[str, Any]) -> Space[Any]:
    if described["type"] == "Dict":
        return spaces.Dict([(key, _rebuild(part)) for key, part in described["spaces"].items()])
    if described["type"] == "Tuple":
        return spaces.Tuple(map(_rebuild, described["spaces"]))
    if described["type"] == "Sequence":
        return spaces.Sequence(_rebuild(described["item"]), stack=described["stack"])
    if described["type"] == "Graph":
        nodes: Any = _rebuild(described["nodes"])
        return spaces.Graph(nodes, described["edges"] and _rebuild(described["edges"]))
    if described["type"] == "Text":
        return spaces.Text(described["max_length"], min_length=0)
    if described["type"] == "Unread":
        return Space()
    if described["type"] == "MultiBinary":
        return spaces.MultiBinary(described["n"].tolist())
    kind, names = next(e for e in _SPACE_ARGUMENTS.items() if e[0].__name__ == described["type"])
    arguments = {name: described[name].numpy() for name in names}
    if kind is spaces.Discrete:
        return spaces.Discrete(int(arguments["n"]), start=int(arguments["start"]))
    return kind(**arguments, dtype=np.dtype(described["dtype"]))
