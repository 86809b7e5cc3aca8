"""The few operations that NumPy and torch spell differently, for maths that serves both."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any
"""A NumPy array or a tensor."""


def float64(values: Array) -> Array:
    """Always a copy."""
    if isinstance(values, Tensor):
        return values.to(torch.float64, copy=True)
    return values.astype(np.float64)


def like(values: np.ndarray, example: Array) -> Array:
    """Return the values as the same kind of array as the example, on its device."""
    return torch.as_tensor(values, device=example.device) if torch.is_tensor(example) else values


def is_finite(values: Array) -> bool:
    return bool((abs(values) < np.inf).all())


def has_finite_norm(vector: Tensor) -> bool:
    """Return whether the norm is finite. On a CPU this uses NumPy, which is much quicker here."""
    if vector.is_cpu:
        return math.isfinite(np.vdot(array := vector.numpy(), array))
    return math.isfinite(vector.norm())


def running_sums(values: Array, decays: Array, longest: int, backwards: bool = False) -> Array:
    """`result[t] = values[t] + decays[t] * result[t - 1]`, or `result[t + 1]` if `backwards`.

    A decay of 0 comes at least once in `longest` rows. Both arrays are overwritten.
    """
    reach = 1
    while reach < longest:  # log2(longest) passes, each over all rows at once
        earlier, later = slice(None, -reach), slice(reach, None)
        source, target = (later, earlier) if backwards else (earlier, later)
        values[target] += decays[target] * values[source]
        decays[target] = decays[target] * decays[source]
        reach *= 2
    return values


class EpisodeSums:
    """Computes each row's discounted sum of `column` over its episode so far, across batches."""

    def __init__(self, lanes: int, gamma: float, column: str = "reward") -> None:
        self._lanes, self._gamma, self._column = lanes, gamma, column
        self._carried: Array = None

    def of(self, batch: Any, values: Array = None) -> Array:
        """`values` stand in for the column."""
        counts, sums = batch.counts, float64(batch[self._column] if values is None else values)
        if self._carried is None:
            self._carried = like(np.zeros(self._lanes), sums)
        busy = np.flatnonzero(counts)
        ends = np.cumsum(counts[busy])
        lanes, firsts, lasts = like(np.stack([busy, ends - counts[busy], ends - 1]), sums)
        decays = self._gamma * float64(batch["age"] > 0)
        sums[firsts] += decays[firsts] * self._carried[lanes]
        decays[firsts] = 0
        sums = running_sums(sums, decays, int(counts.max()))
        self._carried[lanes] = sums[lasts]
        return sums
