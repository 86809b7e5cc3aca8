"""What an exported policy does with inputs that `Policy` would refuse. A graph cannot raise."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.envs.spaces.actions import Choices, Continuous
from rlkit.envs.spaces.parts import Part


def count_true(flags: Tensor, kept_axes: int = 1) -> Tensor:
    counts = flags.long()
    return counts.sum(list(range(kept_axes, flags.ndim))) if flags.ndim > kept_axes else counts


def is_not_finite(values: Tensor) -> Tensor:
    return ~(values.abs() < math.inf)


def faults_in(part: Part, given: Tensor, kept_axes: int = 1) -> Tensor:
    """Count the values that are not finite, or are no category of their space."""
    if part.is_one_hot:
        first = torch.tensor(np.asarray(part.space.start, np.int64))
        counts = np.asarray(part.space.nvec if part.space.shape else part.space.n, np.int64)
        return count_true((given < first) | (given >= first + torch.tensor(counts)), kept_axes)
    if not given.is_floating_point():
        return given.new_zeros(given.shape[:kept_axes], dtype=torch.int64)
    return count_true(is_not_finite(given), kept_axes)


def faults_in_mask(mask: Tensor, choices: Sequence[int]) -> Tensor:
    """Count the entries that are NaN, and the choices that have no legal option."""
    dead_ends = (count_true(own != 0) == 0 for own in mask.split(list(choices), 1))
    return sum(dead_ends, count_true(mask.isnan()))


def no_action(part: Choices | Continuous) -> tuple[Any, np.dtype[Any]]:
    """Return a value that is far from every action, and a dtype for both."""
    space: Any = part.space
    dtype: np.dtype[Any] = np.dtype(space.dtype)
    if dtype.kind == "f":
        return math.nan, dtype
    if dtype.kind == "i" and (isinstance(part, Choices) or space.low.min() > np.iinfo(dtype).min):
        return np.iinfo(dtype).min, dtype
    return np.iinfo(np.int64).min, np.dtype(np.int64)


def unless(is_refused: Tensor, values: Tensor, stand_in: Any) -> Tensor:
    """Return the values, with the stand-in for each row that is refused."""
    return torch.where(is_refused[(..., *[None] * (values.ndim - 1))], stand_in, values)
