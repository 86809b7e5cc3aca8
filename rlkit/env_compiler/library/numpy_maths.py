"""More of NumPy's table: statistics, counting, interpolation and small products."""

from typing import Any

import numpy as np

from rlkit.env_compiler.arrays import mapped
from rlkit.env_compiler.library.numpy_functions import (
    Array,
    along,
    checked_axis,
    on_arrays,
    reduced,
)
from rlkit.env_compiler.table import implements


@implements((np.logical_or, "reduce"))
def _reduce_or(array: Any, axis: Any = 0) -> Any:
    return np.any(array, axis)


@implements((np.logical_and, "reduce"))
def _reduce_and(array: Any, axis: Any = 0) -> Any:
    return np.all(array, axis)


@implements((np.add, "at"))
def _add_at(a: Any, indices: Any, b: Any) -> None:
    assert not isinstance(indices, tuple), "it adds at indices of several axes"
    places = np.atleast_1d(np.array(indices))
    assert a.ndim == places.ndim == 1 and places.dtype.kind in "iu"  # noqa: PT018
    amounts = np.broadcast_to(np.array(b), places.shape)
    assert np.can_cast(amounts.dtype, a.dtype, "same_kind")
    for place, amount in zip(places, amounts, strict=True):
        a[place] = np.add(a[place], amount)


@on_arrays(np.diff)
def diff(a: Any, *, axis: Any = -1) -> Any:
    a = np.asarray(a)
    axis = checked_axis(axis, a.ndim)
    later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
    return later != earlier if a.dtype.kind == "b" else later - earlier


@on_arrays(np.ptp)
def ptp(a: Any, axis: Any = None) -> Any:
    return np.subtract(np.max(a, axis), np.min(a, axis))


@on_arrays(np.average)
def average(a: Any, *, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a)
    a, weights = np.asarray(a), np.asarray(weights)
    assert a.shape == weights.shape
    dtype = np.promote_types(a.dtype, weights.dtype if a.dtype.kind == "f" else float)
    total = weights.sum(dtype=dtype)
    assert total != 0
    return (a.astype(dtype) * weights).sum() / total


@on_arrays(np.median)
def median(a: Any, axis: Any = None) -> Any:
    def middle(line: Any) -> Any:
        return np.mean(np.sort(line.ravel())[(line.size - 1) // 2 : line.size // 2 + 1])

    return reduced(middle, a, axis, False, a.dtype if a.dtype.kind == "f" else float)


@implements(np.trace, Array.trace)
def trace(a: Any, offset: Any = 0) -> Any:
    return np.diagonal(a, offset).sum()


@on_arrays(np.isin)
def isin(element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    among = np.asarray(test_elements)
    return mapped(lambda x: (x in among) != bool(invert), bool, np.asarray(element))


@on_arrays(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    assert x.dtype.kind != "f" and x.ndim == 1 and np.all(x >= 0) and minlength >= 0  # noqa: PT018
    assert weights is None or np.shape(weights) == x.shape
    length = max(int(x.max()) + 1 if len(x) else 0, int(minlength))
    assert weights is None or len(x), "it weighs nothing"
    counts = np.zeros(length, int if weights is None else float)
    for index in range(len(x)):
        counts[int(x[index])] += 1 if weights is None else weights[index]
    return counts


@on_arrays(np.unique)
def unique(ar: Any, *, return_counts: Any = False) -> Any:
    ordered = np.sort(np.ravel(ar))
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    if return_counts:
        return ordered[is_first], diff(np.append(np.flatnonzero(is_first), len(ordered)))
    return ordered[is_first]


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins = np.asarray(bins)
    assert np.all(bins[1:] >= bins[:-1]), "it digitizes by bins that fall"
    return np.searchsorted(bins, x, "left" if right else "right")


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> Any:
    assert isinstance(start * 1.0 + stop, float), "it spaces float32s or arrays evenly"
    assert dtype is None or np.dtype(dtype).kind == "f", "it spaces integers evenly"
    step = (float(stop) - float(start)) / max(num - 1 if endpoint else num, 1)
    assert abs(step) > 1e-300 or start == stop
    out = np.zeros(num)
    for index in range(num):
        out[index] = stop if endpoint and 0 < index == num - 1 else index * step + float(start)
    return np.asarray(out, dtype)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any) -> Any:
    knots, values = np.asarray(xp, float), np.asarray(fp, float)
    assert knots.shape == values.shape == (len(knots),)
    assert np.all(diff(knots) > 0), "it interpolates between points that do not rise"

    def at(point: Any) -> Any:
        left = np.searchsorted(knots, point, "right") - 1
        if left < 0 or left == len(knots) - 1 or point == knots[left]:
            return values[max(left, 0)]
        slope = (values[left + 1] - values[left]) / (knots[left + 1] - knots[left])
        assert np.isfinite(slope)
        return slope * (point - knots[left]) + values[left]

    return mapped(at, float, np.asarray(x, float))[()]


@on_arrays(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.array(x)
    if x.dtype.kind != "f":
        return x[()]
    high = np.finfo(x.dtype).max if posinf is None else posinf
    low = np.finfo(x.dtype).min if neginf is None else neginf

    def finite(own: Any) -> Any:
        return own if np.isfinite(own) else high if own > 0 else low if own < 0 else nan

    return mapped(finite, x.dtype, x)[()]


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@implements(np.cross)
def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    assert a.shape == b.shape == (3,), "it takes a cross product of other than two 3-vectors"
    return np.roll(a, -1) * np.roll(b, 1) - np.roll(a, 1) * np.roll(b, -1)
