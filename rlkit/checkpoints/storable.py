"""State as nothing but tensors and plain data, which torch loads without running code."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from rlkit.data.blocked import BlockedArray
from rlkit.errors import TrainingError
from rlkit.migrations import ARRAY


class Deferred(NamedTuple):
    """An entry that is worked out only if its checkpoint is written, as few of the best are."""

    make: Callable[[], Any]


def to_storable(value: Any, who: str, copy: bool = True) -> Any:
    """Convert a value to CPU tensors and plain data. An error names `who` as the value's source."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=copy)
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return {ARRAY: torch.from_numpy(value.copy() if copy else value)}
    if isinstance(value, BlockedArray):  # which is stored as its checkpoint is written
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (bool, int, float, str, bytes, type(None)):
        return value
    if isinstance(value, Mapping):
        return {to_storable(k, who): to_storable(entry, who, copy) for k, entry in value.items()}
    if isinstance(value, list | tuple):
        entries = [to_storable(entry, who, copy) for entry in value]
        return tuple(entries) if isinstance(value, tuple) else entries
    raise TrainingError(
        f"{who} has a {type(value).__name__} in its state_dict. A checkpoint holds only tensors, "
        "numeric arrays, numbers and text, in dicts and lists."
    )


def from_storable(value: Any) -> Any:
    if isinstance(value, dict):
        if ARRAY in value:
            return value[ARRAY].numpy()
        return {key: from_storable(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(from_storable, value))
    return value
