"""The table of NumPy's functions, and of the methods of arrays.

To add one, write it with `@implements` or `@on_arrays` in terms of indexing, loops, ufuncs and the
others. Give it NumPy's parameter names, and leave out those that it does not handle: a call that
uses one is then left to Python. Ufuncs need no entry, since each is compiled from NumPy's own loop.
"""

import math
from collections import deque
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from rlkit.env_compiler.arrays import (
    converted,
    fill,
    is_dense,
    mapped,
    matrix_product,
    reinterpreted,
    reshaped,
    stretched,
    uninitialized,
    with_axes,
    zeroed,
)
from rlkit.env_compiler.containers import holds_only_numbers, initialize, new_list
from rlkit.env_compiler.flow import Flow
from rlkit.env_compiler.iteration import as_tuple, elements, is_constant, is_fixed
from rlkit.env_compiler.kinds import MISSING
from rlkit.env_compiler.library.sequences import sorted_order
from rlkit.env_compiler.table import Function, implements, outlined, primitive
from rlkit.env_compiler.values import Value

Array = np.ndarray
_NUMBER = int | float | np.number | np.bool_
_SEQUENCE: Any = list | tuple | range | deque


def on_arrays(*targets: Any, count: int = 1) -> Callable[[Function], Function]:
    """Do as `implements` does, once the first arguments are arrays, for each dtype they may have.

    The dtype of a list is not known until it is made: that of an empty one, for one, is float.
    """

    def register(function: Function) -> Function:
        def call(c: Flow, *given: Value, **named: Value) -> Value:
            arrays = [c.call(np.asarray, x) for x in given[:count]]
            return c.split_all(arrays, lambda *own: c.call(function, *own, *given[count:], **named))

        primitive(*targets)(call)
        return function

    return register


# Making arrays


def _shape_of(values: Any) -> Any:
    if isinstance(values, _NUMBER):
        return ()
    if isinstance(values, Array):
        return values.shape
    assert isinstance(values, _SEQUENCE), "it makes an array of what is not numbers"
    if holds_only_numbers(values):
        return (len(values),)
    assert len(values), "it makes an array of an empty list that might have held arrays"
    return (len(values), *_shape_of(values[0]))


def _dtype_of(values: Any) -> Any:
    if isinstance(values, Array):
        return values.dtype
    if isinstance(values, _NUMBER):
        return np.dtype(int if isinstance(values, Enum) else type(values))
    if not len(values) and (is_fixed(values) or holds_only_numbers(values)):
        return np.dtype(float)
    dtype = _dtype_of(values[0])
    for item in values:
        dtype = np.promote_types(dtype, _dtype_of(item))
    return dtype


def _write(out: Any, values: Any) -> None:
    if isinstance(values, _NUMBER):
        assert out.ndim == 0
        fill(out, int(values) if isinstance(values, Enum) else values)
    elif isinstance(values, Array):
        assert values.shape == out.shape
        fill(out, values)
    else:
        assert isinstance(values, _SEQUENCE), "it makes an array of what is not numbers"
        assert len(values) == len(out)
        for index, item in enumerate(values):
            _write(out[index, ...], item)


@implements(np.array, np.copy)
def array(object: Any, dtype: Any = None, *, copy: Any = True) -> Any:
    assert copy is True, "it gives np.array the argument copy"
    if isinstance(object, Array):
        return converted(object, object.dtype if dtype is None else dtype)
    out = uninitialized(_shape_of(object), _dtype_of(object) if dtype is None else dtype)
    _write(out, object)
    return out


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None) -> Any:
    if isinstance(a, Array) and (dtype is None or np.dtype(dtype) == a.dtype):
        return a
    return array(a, dtype)


@implements(Array.astype)
def astype(a: Any, dtype: Any, *, copy: Any = True) -> Any:
    return converted(a, dtype) if copy else asarray(a, dtype)


@implements(np.empty, np.zeros)
def zeros(shape: Any, dtype: Any = None) -> Any:
    return zeroed(shape, float if dtype is None else dtype)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 1, float if dtype is None else dtype)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    out = uninitialized(shape, _dtype_of(fill_value) if dtype is None else dtype)
    fill(out, fill_value)
    return out


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 0, dtype)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 1, dtype)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return full(np.shape(a), fill_value, _dtype_of(a) if dtype is None else dtype)


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    is_whole = all(isinstance(x, int | np.integer) for x in (start, stop, step))
    assert is_whole or dtype is None, "it gives np.arange floats and a dtype"
    if is_whole:
        return array(range(start, stop, step), int if dtype is None else dtype)
    assert not any(isinstance(x, np.float32) for x in (start, stop, step)), "it counts in float32"
    out = uninitialized(max(math.ceil((stop - start) / step), 0), float)
    for index in range(len(out)):
        out[index] = start + index * ((start + step) - start)
    return out


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind") -> None:
    assert casting == "unsafe" or np.can_cast(_dtype_of(src), dst.dtype, casting)
    dst[...] = src


# Attributes, and numbers that act as arrays


@implements(np.shape)
def shape(a: Any) -> Any:
    return _shape_of(a)


@implements(np.ndim, Array.ndim, np.generic.ndim)
def ndim(a: Any) -> Any:
    return len(_shape_of(a))


@implements(np.size, np.generic.size)
def size(a: Any) -> Any:
    return math.prod(_shape_of(a))


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    return isinstance(element, _NUMBER | str | bytes)


@implements(np.generic.shape)
def _scalar_shape(_: Any) -> Any:
    return ()


@implements(np.generic.dtype)
def _scalar_dtype(x: Any) -> Any:
    return np.dtype(type(x))


@implements(np.generic.astype)
def _scalar_astype(x: Any, dtype: Any) -> Any:
    return astype(array(x), dtype)[()]


@implements(np.generic.copy)
def _scalar_copy(x: Any) -> Any:
    return x


@implements(Array.__len__)
def _len(a: Any) -> Any:
    return a.shape[0]


@implements(Array.__iter__)
def _iter(a: Any) -> Any:
    for index in range(len(a)):
        yield a[index]


@implements(Array.flat)
def _flat(a: Any) -> Any:
    return elements(a)


@implements(Array.__bool__)
def _bool(a: Any) -> bool:
    return bool(item(a))


@implements(Array.__contains__)
def _contains(a: Any, value: Any) -> bool:
    return bool(np.any(a == value))


@implements(Array.item, np.generic.item)
def item(a: Any) -> Any:
    if isinstance(a, Array):
        assert a.size == 1
        a = a[(0,) * a.ndim]
    return (
        float(a) if isinstance(a, np.floating) else bool(a) if isinstance(a, np.bool_) else int(a)
    )


@implements(Array.tolist, np.generic.tolist)
def tolist(a: Any) -> Any:
    if not a.ndim:
        return item(a)
    made = new_list(len(a))
    for index in range(len(a)):
        initialize(made, index, tolist(a[index]))
    return made


@implements(Array.fill)
def _fill(a: Any, value: Any) -> None:
    assert isscalar(value)
    a[...] = value


@implements(Array.view)
def _view(a: Any, dtype: Any = None) -> Any:
    return a[...] if dtype is None else reinterpreted(a, dtype)


# Shapes


@on_arrays(np.reshape)
def reshape(a: Any, shape: Any) -> Any:
    return reshaped(asarray(a), shape)


@implements(Array.reshape, np.generic.reshape)
def _reshape(a: Any, *shape: Any) -> Any:
    return reshaped(asarray(a), shape[0] if len(shape) == 1 else shape)


@on_arrays(np.ravel, Array.ravel, np.generic.ravel)
def ravel(a: Any) -> Any:
    a = asarray(a)
    return reshaped(a, a.size) if is_dense(a) else flatten(a)


@implements(Array.flatten, np.generic.flatten)
def flatten(a: Any) -> Any:
    return reshaped(asarray(a).copy(), a.size)


def axes_of(a: Any) -> Any:
    return as_tuple(range(a.ndim))


def checked_axis(axis: Any, count: int) -> Any:
    assert is_constant(axis), "it uses an axis that varies"
    assert -count <= axis < count
    return axis % count


@on_arrays(np.transpose, Array.T)
def transpose(a: Any, axes: Any = None) -> Any:
    a = asarray(a)
    return with_axes(a, axes_of(a)[::-1] if axes is None else axes)


@implements(Array.transpose)
def _transpose(a: Any, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    source, destination = checked_axis(source, a.ndim), checked_axis(destination, a.ndim)
    others = axes_of(a)[:source] + axes_of(a)[source + 1 :]
    return with_axes(a, (*others[:destination], source, *others[destination:]))


def along(axis: int, key: Any) -> Any:
    """Return the index that applies a key to one axis."""
    return (*(slice(None),) * axis, key, ...)


@on_arrays(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    a = asarray(a)
    return a[along(checked_axis(axis, a.ndim + 1), None)]


@on_arrays(np.squeeze, Array.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    if axis is not None:
        assert a.shape[axis] == 1
        return a[along(checked_axis(axis, a.ndim), 0)]
    return a[(*tuple(0 if length == 1 else slice(None) for length in a.shape), ...)]


@implements(np.atleast_1d)
def atleast_1d(a: Any) -> Any:
    a = asarray(a)
    return a if a.ndim else a[None]


@implements(np.atleast_2d)
def atleast_2d(a: Any) -> Any:
    a = atleast_1d(a)
    return a if a.ndim > 1 else a[None]


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    assert ndim(array) <= size(shape)
    return stretched(asarray(array), shape)


@on_arrays(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m, back = asarray(m), slice(None, None, -1)
    return m[(back,) * m.ndim if axis is None else along(checked_axis(axis, m.ndim), back)]


# Joining


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = tuple(asarray(part) if axis is not None else ravel(part) for part in arrays)
    axis, total, common = checked_axis(axis or 0, parts[0].ndim), 0, parts[0].dtype
    for part in parts:
        total, common = total + part.shape[axis], np.promote_types(common, part.dtype)
    assert dtype is None or np.can_cast(common, dtype, "same_kind")
    first, start = parts[0].shape, 0
    out = uninitialized(
        (*first[:axis], total, *first[axis + 1 :]), common if dtype is None else dtype
    )
    for part in parts:
        assert part.ndim == out.ndim
        place = out[along(axis, slice(start, start + part.shape[axis]))]
        assert place.shape == part.shape
        fill(place, part)
        start += part.shape[axis]
    return out


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    return concatenate(tuple(expand_dims(part, axis) for part in arrays), axis, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate(tuple(atleast_2d(part) for part in tup), dtype=dtype)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = tuple(atleast_1d(part) for part in tup)
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


@on_arrays(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = asarray(a)
    if axis is None:
        return reshaped(roll(ravel(a), shift, 0), a.shape)
    axis, out = checked_axis(axis, a.ndim), uninitialized(a.shape, a.dtype)
    cut = -int(shift) % max(a.shape[axis], 1)
    rest = a.shape[axis] - cut
    fill(out[along(axis, slice(rest))], a[along(axis, slice(cut, None))])
    fill(out[along(axis, slice(rest, None))], a[along(axis, slice(cut))])
    return out


# Element by element


def _strong(x: Any) -> Any:
    """Give a Python number the dtype that it has as an array."""
    return np.dtype(type(x)).type(x) if isinstance(x, _NUMBER) else asarray(x)


@implements(np.clip, Array.clip, np.generic.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    a, low, high = _strong(a), min if a_min is None else a_min, max if a_max is None else a_max
    assert low is not None or high is not None, "it clips without a bound"
    a = a if low is None else np.maximum(a, low)
    a = a if high is None else np.minimum(a, high)
    if out is None:
        return a
    assert a.ndim <= out.ndim
    copyto(out, a)
    return out


@implements(np.where)
def where(condition: Any, x: Any = MISSING, y: Any = MISSING, /) -> Any:
    if x is MISSING:
        return nonzero(condition)
    x, y = (z if isinstance(z, _NUMBER) else asarray(z) for z in (x, y))
    dtype = np.result_type(*(_example(z) for z in (x, y)))
    return mapped(
        lambda test, yes, no: dtype.type(yes if test else no), dtype, asarray(condition), x, y
    )


def _example(x: Any) -> Any:
    """Return a constant that NumPy promotes as it does this."""
    return x.dtype if isinstance(x, Array | np.generic) else type(x)(0)


@implements(np.round, np.around, Array.round, np.generic.round)
def _round(a: Any, decimals: Any = 0) -> Any:
    a = _strong(a)
    assert a.dtype.kind != "b" and decimals >= 0, "it rounds bools, or to tens"  # noqa: PT018
    if a.dtype.kind != "f":
        return +a
    scale = 10.0 ** int(decimals)
    return np.rint(a * scale) / scale


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = (x if isinstance(x, _NUMBER) else asarray(x) for x in (a, b))
    b = b * 1.0
    return (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any) -> bool:
    if a1 is None or a2 is None:
        return a1 is None and a2 is None
    a1, a2 = asarray(a1), asarray(a2)
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


# Reductions


def reduced(function: Any, a: Any, axis: Any, keepdims: Any = False, dtype: Any = None) -> Any:
    """Apply a function of an array to all of it, or to each of its lines along an axis."""
    a = asarray(a)
    if isinstance(axis, tuple):
        return _over_several(function, a, axis, keepdims, dtype)
    if axis is None or a.ndim == 1:
        assert axis is None or checked_axis(axis, 1) == 0
        return reshape(function(a), (1,) * a.ndim) if keepdims else function(a)
    lines = moveaxis(a, axis, -1)
    out = uninitialized(lines.shape[:-1], a.dtype if dtype is None else dtype)
    for index in np.ndindex(out.shape):
        out[index] = function(lines[index])
    return expand_dims(out, axis) if keepdims else out


def _over_several(function: Any, a: Any, axes: Any, keepdims: Any, dtype: Any) -> Any:
    inner = tuple(checked_axis(axis, a.ndim) for axis in axes)
    outer: Any = ()
    for axis in axes_of(a):
        outer = outer if axis in inner else (*outer, axis)
    blocks = with_axes(a, outer + inner)
    out = uninitialized(blocks.shape[: len(outer)], a.dtype if dtype is None else dtype)
    for index in np.ndindex(out.shape):
        out[index] = function(blocks[(*index, ...)])
    kept = tuple(1 if axis in inner else a.shape[axis] for axis in axes_of(a))
    return reshaped(out, kept) if keepdims else out[()]


def _sum_dtype(a: Any) -> Any:
    dtype = _dtype_of(a)
    return dtype if dtype.kind == "f" else np.dtype(np.uint if dtype.kind == "u" else int)


def _in_order(a: Any, dtype: Any) -> Any:
    total = dtype.type(0)
    for x in elements(a):
        total = np.add(total, dtype.type(x))
    return total


def _total(a: Any, dtype: Any) -> Any:
    if dtype.kind != "f" or a.size < 8:
        return _in_order(a, dtype)
    return _pairwise(ravel(asarray(a, dtype))[0:])


@outlined
def _pairwise(a: Any) -> Any:
    """Add floats in NumPy's order: in halves, and then in eight interleaved sums."""
    count = len(a)
    if count > 128:
        half = count // 16 * 8
        return _pairwise(a[:half]) + _pairwise(a[half:])
    sums, whole = a[:8].copy(), count // 8 * 8
    for index in range(8, whole):
        sums[index & 7] += a[index]
    total = (sums[0] + sums[1] + (sums[2] + sums[3])) + (sums[4] + sums[5] + (sums[6] + sums[7]))
    for index in range(whole, count):
        total += a[index]
    return total


def _added(a: Any, axis: Any, dtype: Any, keepdims: Any) -> Any:
    a = asarray(a)
    is_across = isinstance(axis, int) and checked_axis(axis, a.ndim) < a.ndim - 1
    add = _in_order if is_across else _total
    return reduced(lambda line: add(line, dtype), a, axis, keepdims, dtype)


@on_arrays(np.sum, Array.sum, np.generic.sum)
def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = asarray(a)
    return _added(a, axis, _sum_dtype(a) if dtype is None else np.dtype(dtype), keepdims)


def _count_along(a: Any, axis: Any) -> Any:
    if isinstance(axis, tuple):
        return math.prod(a.shape[own] for own in axis)
    return a.size if axis is None else a.shape[axis]


@on_arrays(np.mean, Array.mean, np.generic.mean)
def mean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = asarray(a)
    dtype = a.dtype if a.dtype.kind == "f" else np.dtype(float)
    count = _count_along(a, axis)
    assert count, "it takes the mean of nothing"
    return _added(a, axis, dtype, keepdims) / count


@on_arrays(np.var, Array.var)
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = asarray(a)
    count = _count_along(a, axis) - ddof
    assert count > 0, "it takes the variance of too few numbers"
    return _sum(np.square(a - mean(a, axis, keepdims=True)), axis, keepdims=keepdims) / count


@on_arrays(np.std, Array.std)
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def _folded(function: Any, a: Any, total: Any) -> Any:
    for x in elements(a):
        total = function(total, x)
    return total


def _first(a: Any) -> Any:
    assert a.size
    return a[(0,) * a.ndim]


@on_arrays(np.prod, Array.prod)
def prod(a: Any, axis: Any = None) -> Any:
    dtype = _sum_dtype(a)
    return reduced(lambda line: _folded(np.multiply, line, dtype.type(1)), a, axis, False, dtype)


@on_arrays(np.max, np.amax, Array.max, np.generic.max)
def _max(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduced(lambda line: _folded(np.maximum, line, _first(line)), a, axis, keepdims)


@on_arrays(np.min, np.amin, Array.min, np.generic.min)
def _min(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduced(lambda line: _folded(np.minimum, line, _first(line)), a, axis, keepdims)


@on_arrays(np.any, Array.any, np.generic.any)
def _any(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduced(lambda line: _folded(np.logical_or, line, np.False_), a, axis, keepdims, bool)


@on_arrays(np.all, Array.all, np.generic.all)
def _all(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduced(lambda line: _folded(np.logical_and, line, np.True_), a, axis, keepdims, bool)


def _place_of_best(a: Any, beats: Any) -> Any:
    best, found = _first(a), 0
    for index, x in enumerate(elements(a)):
        if x != x:
            return np.int64(index)
        if beats(x, best):
            best, found = x, index
    return np.int64(found)


@on_arrays(np.argmax, Array.argmax)
def argmax(a: Any, axis: Any = None) -> Any:
    assert not isinstance(axis, tuple)
    return reduced(lambda line: _place_of_best(line, np.greater), a, axis, False, int)


@on_arrays(np.argmin, Array.argmin)
def argmin(a: Any, axis: Any = None) -> Any:
    assert not isinstance(axis, tuple)
    return reduced(lambda line: _place_of_best(line, np.less), a, axis, False, int)


@on_arrays(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None) -> Any:
    count = _sum(asarray(a) != 0, axis)
    return int(count) if axis is None and _COUNTS_IN_PYTHON else count


_COUNTS_IN_PYTHON = isinstance(np.count_nonzero([1]), int | None)


@on_arrays(np.cumsum, Array.cumsum)
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    out = array(ravel(a) if axis is None else a, _sum_dtype(a) if dtype is None else dtype)
    lines = moveaxis(out, axis or 0, -1)
    for index in np.ndindex(lines.shape[:-1]):
        line = lines[index]
        total = line.dtype.type(0)
        for place in range(len(line)):
            line[place] = total = np.add(total, line[place])
    return out


# Searching and sorting


@on_arrays(np.nonzero, Array.nonzero)
def nonzero(a: Any) -> Any:
    found = argwhere(a)
    assert np.ndim(a)
    return tuple(found[:, axis] for axis in as_tuple(range(found.shape[1])))


@on_arrays(np.argwhere)
def argwhere(a: Any) -> Any:
    a, count = asarray(a), 0
    out = uninitialized((count_nonzero(a), a.ndim), int)
    for index in np.ndindex(a.shape):
        if a[index]:
            _write(out[count], index)
            count += 1
    return out


@on_arrays(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return ravel(argwhere(ravel(a)))


@on_arrays(np.searchsorted, Array.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    assert a.ndim == 1 and side in ("left", "right")  # noqa: PT018

    def place(x: Any) -> Any:
        low, high = 0, len(a)
        assert x == x, "it searches for NaN"
        while low < high:
            middle = (low + high) // 2
            is_below = a[middle] < x if side == "left" else a[middle] <= x
            low, high = (middle + 1, high) if is_below else (low, middle)
        return np.int64(low)

    return place(_strong(v)) if isscalar(v) else mapped(place, int, asarray(v))


@on_arrays(np.argsort, Array.argsort)
def argsort(a: Any, *, kind: Any = None) -> Any:
    a = asarray(a)
    assert a.ndim == 1 and np.all(a == a), "it sorts NaN, or along an axis"  # noqa: PT018
    order = array(sorted_order(a), int)
    for index in range(1, 0 if kind == "stable" else len(a)):
        assert a[order[index - 1]] != a[order[index]], (
            'it sorts equal numbers without kind="stable"'
        )
    return order


@on_arrays(np.sort)
def sort(a: Any) -> Any:
    return asarray(a)[argsort(a, kind="stable")]


@implements(Array.sort)
def _sort_in_place(a: Any) -> None:
    a[...] = sort(a)


# Products


@on_arrays(np.matmul, count=2)
def matmul(x: Any, y: Any, /) -> Any:
    x, y = asarray(x), asarray(y)
    assert 1 <= x.ndim <= 2 and 1 <= y.ndim <= 2, "it multiplies stacks of matrices"  # noqa: PT018
    dtype = np.promote_types(x.dtype, y.dtype)
    left, right = asarray(x, dtype), asarray(y, dtype)
    out = matrix_product(
        left if x.ndim == 2 else left[None], right if y.ndim == 2 else right[:, None]
    )
    return out[slice(None) if x.ndim == 2 else 0, slice(None) if y.ndim == 2 else 0]


@implements(np.dot, Array.dot)
def dot(a: Any, b: Any) -> Any:
    if ndim(a) and ndim(b):
        return matmul(a, b)
    product = np.multiply(_strong(a), _strong(b))
    assert np.all(product == product)  # BLAS may give 0 for 0 times infinity
    return product


@on_arrays(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = asarray(x)
    x = x if x.dtype.kind == "f" else astype(x, float)
    is_of_vectors = x.ndim == 1 or isinstance(axis, int)
    assert ord is None or is_of_vectors, "it takes the norm of a matrix"
    if ord is not None and ord != 2:
        assert ord in (1, math.inf), "it takes a norm other than those of 1, 2 and infinity"
        return (_sum if ord == 1 else _max)(np.abs(x), axis, keepdims=keepdims)
    if axis is None and not keepdims:
        return np.sqrt(matmul(ravel(x), ravel(x)))
    return np.sqrt(_sum(x * x, axis, keepdims=keepdims))
