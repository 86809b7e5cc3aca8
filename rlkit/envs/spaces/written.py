"""Spaces as a config writes them: Gymnasium's class as `type`, and its arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlkit.config.rules import choice, spell
from rlkit.errors import ConfigError

_TYPES = (
    *("Box", "Discrete", "MultiDiscrete", "MultiBinary"),
    *("Dict", "Tuple", "Sequence", "Graph", "Text"),
)


def read_space(written: Any, key: str, size: int | None = None) -> Space[Any]:
    """Build a space from its description in the config.

    A Box with no `shape` takes that of its bounds, or else has `size` values.
    """
    if not isinstance(written, Mapping) or "type" not in written:
        raise ConfigError(
            f"{key}={spell(written)}: a space needs a type, as in {{type:Box,shape:[4]}} or "
            "{type:Discrete,n:2}."
        )
    options = dict(written)
    kind = choice(*_TYPES).check(f"{key}.type", options.pop("type"))
    try:
        if kind == "Box":
            return _box(size, **options)
        if kind == "Dict":
            parts = options.pop("spaces").items()
            return spaces.Dict(
                [(n, read_space(x, f"{key}.spaces.{n}")) for n, x in parts], **options
            )
        if kind == "Tuple":
            return spaces.Tuple([read_space(x, key) for x in options.pop("spaces")], **options)
        if kind == "Sequence":
            return spaces.Sequence(read_space(options.pop("space"), f"{key}.space"), **options)
        if kind == "Graph":
            nodes = read_space(options.pop("node_space"), f"{key}.node_space")
            edges = options.pop("edge_space", None)
            edges = None if edges is None else read_space(edges, f"{key}.edge_space")
            return spaces.Graph(nodes, edges, **options)
        return getattr(spaces, kind)(**options)
    except ConfigError:
        raise
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"{key}={spell(written)} makes no {kind}: {error!r}.") from None


def _box(
    size: int | None, low: Any = -np.inf, high: Any = np.inf, shape: Any = None, dtype: str = "f4"
) -> spaces.Box:
    bounds = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
    if shape is None and not (bounds[0].shape or size):
        raise ValueError("it needs a shape")
    shape = bounds[0].shape or (size,) if shape is None else tuple(np.ravel(shape).astype(int))
    if np.issubdtype(dtype, np.integer):  # which has no infinity
        limits = np.iinfo(dtype)
        ends = max(limits.min, -(2**62)), min(limits.max, 2**62)
        bounds = tuple(np.nan_to_num(x, neginf=ends[0], posinf=ends[1]) for x in bounds)
    low, high = (np.broadcast_to(bound, shape).astype(dtype) for bound in bounds)
    return spaces.Box(low, high, dtype=np.dtype(dtype).type)


def write_space(space: Space[Any]) -> dict[str, Any]:
    """Return what `read_space` would make the same space of. Any bounds must be finite."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: write_space(part) for key, part in space.items()}}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    assert isinstance(space, spaces.Box)
    bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
    return {"type": "Box", "shape": list(space.shape), **bounds}


def narrowed(own: Any, wanted: Any) -> Space[Any]:
    """Return the `wanted` part of an env's `own` action space, in the env's shapes and dtypes."""
    if (
        isinstance(own, spaces.Dict)
        and isinstance(wanted, spaces.Dict)
        and own.keys() == wanted.keys()
    ):
        return spaces.Dict([(key, narrowed(part, wanted[key])) for key, part in own.items()])
    if isinstance(own, spaces.Discrete) and isinstance(wanted, spaces.Discrete):
        if own.start <= wanted.start and wanted.start + wanted.n <= own.start + own.n:
            return wanted
    elif isinstance(own, spaces.Box) and isinstance(wanted, spaces.Box):
        if own.low.size == wanted.low.size:
            low, high = (x.reshape(own.shape).astype(own.dtype) for x in (wanted.low, wanted.high))
            if (own.low <= low).all() and (high <= own.high).all():
                return spaces.Box(low, high, dtype=own.dtype.type)
    elif own == wanted:
        return own
    raise ConfigError(
        f"env.action_space is {wanted}, which is not a part of the env's {own}. A policy from logs "
        "has the actions that were logged, unless its run was given env.id or env.action_space."
    )
