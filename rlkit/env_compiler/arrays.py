"""Arrays: making them, broadcasting, and loops over their elements."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from rlkit.env_compiler import memory, numbers
from rlkit.env_compiler.code import Operand
from rlkit.env_compiler.flow import Flow
from rlkit.env_compiler.kinds import Unsupported
from rlkit.env_compiler.machine import before_writing_elements
from rlkit.env_compiler.table import primitive
from rlkit.env_compiler.values import (
    Items,
    Known,
    Value,
    View,
    class_of,
    integer,
    is_numeric,
    is_supported,
    record,
    region_of,
)

_MOST_ELEMENTS = 1 << 28
_SHAPES_DIFFER = "the shapes of two arrays do not fit"


def new_array(c: Flow, shape: Sequence[Operand], dtype: np.dtype[Any]) -> View:
    if not is_supported(dtype):
        raise Unsupported(f"it makes an array of {dtype}")
    code = c.code
    count: Operand = 1
    for length in shape:
        count = code.mul(count, length)
        for number in {length: None, count: None}:
            c.require(code.test("ult", number, _MOST_ELEMENTS), "an array's size is out of range")
    padded = code.add(code.mul(count, dtype.itemsize), 7)
    owner = code.allocate(0, padded // 8 if isinstance(padded, int) else code.op("lshr", padded, 3))
    strides = c.dense_strides(shape, dtype.itemsize)
    return View(dtype, owner, code.add(owner, memory.HEADER), tuple(shape), strides, True)


def rearranged(
    view: View, shape: Sequence[Operand], strides: Sequence[Operand], **more: Any
) -> View:
    """Return another view of the same memory. It is dense if its constant strides say so."""
    step, is_dense = view.dtype.itemsize, True
    for length, stride in zip(shape[::-1], strides[::-1], strict=True):
        is_dense &= length == 1 or stride == step
        step = step * length if isinstance(length, int) else -1 << 70
    fields: Any = {"is_dense": is_dense, "boxed": None} | more
    return replace(view, shape=tuple(shape), strides=tuple(strides), **fields)


def size_of(c: Flow, shape: Sequence[Operand]) -> Operand:
    return reduce(c.code.mul, shape) if shape else 1


def common_shape(c: Flow, views: Sequence[View]) -> list[Operand]:
    shape: list[Operand] = [1] * max(len(view.shape) for view in views)
    for view in views:
        for axis, length in enumerate(view.shape, len(shape) - len(view.shape)):
            if isinstance(length, int) and length != 1:
                shape[axis] = length
            else:
                shape[axis] = c.code.select(c.code.test("eq", shape[axis], 1), length, shape[axis])
    return shape


def broadcast(c: Flow, view: View, shape: Sequence[Operand]) -> View:
    if view.shape == tuple(shape):
        return view
    code, extra = c.code, len(shape) - len(view.shape)
    for length in view.shape[: max(-extra, 0)]:
        c.require(code.test("eq", length, 1), _SHAPES_DIFFER)
    strides: list[Operand] = [0] * max(extra, 0)
    for axis in range(len(strides), len(shape)):
        length = view.shape[axis - extra]
        is_same = code.test("eq", length, shape[axis])
        c.require(
            is_same is True or code.either(is_same, code.test("eq", length, 1)), _SHAPES_DIFFER
        )
        strides.append(code.select(is_same, view.strides[axis - extra], 0))
    return rearranged(view, shape, strides)


def over(c: Flow, views: Sequence[View], body: Callable[..., Any], loop: Any = None) -> None:
    """Compile the body for the offsets of each element of views that have one shape."""
    code, shape, strides = c.code, views[0].shape, [view.strides for view in views]
    if len(shape) > 1 and all(view.is_dense for view in views):
        shape, strides = (size_of(c, shape),), [(view.dtype.itemsize,) for view in views]

    def walk(axis: int, offsets: list[Operand], index: Operand) -> None:
        pairs = zip(offsets, strides, strict=True)
        offsets = [code.add(at, code.mul(index, own[axis])) for at, own in pairs]
        if axis + 1 == len(shape):
            body(*offsets)
        else:
            (loop or c.repeat)(shape[axis + 1], partial(walk, axis + 1, offsets))

    if shape:
        (loop or c.repeat)(shape[0], partial(walk, 0, [0] * len(views)))
    else:
        body(*[0] * len(views))


def element(c: Flow, view: View, offset: Operand = 0) -> Value:
    if is_supported(view.dtype):
        return numbers.load_element(c, view.dtype, view.data, offset)
    size = view.dtype.itemsize
    raw = numbers.load_element(c, np.dtype(f"i{size}"), view.data, offset).bits
    codes = {int(np.array(x, view.dtype).view(f"i{size}")): x for x in sorted(view.texts)}
    return c.switch(raw, {number: partial(Known, text) for number, text in codes.items()})


def elementwise(
    c: Flow, function: Callable[..., Value], operands: Sequence[Value], dtype: np.dtype[Any]
) -> View:
    """Return a new array of the function's results, for operands that are numbers or arrays."""
    arrays = [x for x in operands if isinstance(x, View)]
    shape = common_shape(c, arrays)
    result = _in_the_order_of(c, arrays, shape, dtype)

    def body(to: Operand, *offsets: Operand) -> None:
        elements = (element(c, *pair) for pair in zip(arrays, offsets, strict=True))
        value = function(*(next(elements) if isinstance(x, View) else x for x in operands))
        value = numbers.cast(c, value, dtype.type, wraps=True)
        numbers.store_element(c, dtype, result.data, to, value)

    over(c, [result, *(broadcast(c, x, shape) for x in arrays)], body)
    return result


def _in_the_order_of(c: Flow, arrays: list[View], shape: list[Operand], dtype: Any) -> View:
    """NumPy lays a result out as its inputs are, which decides whether `reshape` later copies."""
    wide: list[Any] = [x.strides for x in arrays if len(x.shape) == len(shape) > 1]
    if not wide or not all(isinstance(step, int) and step for own in wide for step in own):
        return new_array(c, shape, dtype)
    orders = {tuple(sorted(range(len(shape)), key=lambda i: -abs(own[i]))) for own in wide}
    if len(orders) > 1 or any(x.is_dense for x in arrays if len(x.shape) > 1):
        return new_array(c, shape, dtype)
    order = orders.pop()
    return transposed(new_array(c, [shape[i] for i in order], dtype), np.argsort(order).tolist())


def transposed(view: View, order: Sequence[int]) -> View:
    if list(order) == sorted(order):
        return replace(view, boxed=None)
    return rearranged(view, [view.shape[i] for i in order], [view.strides[i] for i in order])


def apply_ufunc(c: Flow, function: np.ufunc, operands: Sequence[Value]) -> Value:
    if function is np.matmul:
        return c.call(np.matmul, *operands)
    if len(operands) != function.nin or function.nout != 1:
        raise Unsupported(f"it calls {function.__name__} with {len(operands)} arguments")

    def of_kinds(*given: Value) -> Value:
        given = tuple(element(c, x) if isinstance(x, View) and not x.shape else x for x in given)
        if all(map(is_numeric, given)):
            return numbers.compute(c, function, given, is_operator=False)
        classes = [x.dtype.type if isinstance(x, View) else class_of(x) for x in given]
        dtype = np.dtype(numbers.result_class(function, classes))
        return elementwise(c, lambda *xs: numbers.compute(c, function, xs, False), given, dtype)

    if all(map(is_numeric, operands)):
        return numbers.compute(c, function, operands, is_operator=False)
    return c.split_all([c.split(x, partial(_operand, c)) for x in operands], of_kinds)


def _operand(c: Flow, value: Value) -> Value:
    return value if is_numeric(value) or isinstance(value, View) else c.call(np.asarray, value)


def assign(c: Flow, target: View, value: Value, may_overlap: bool = True) -> None:
    """Write a number, an array or a sequence into the elements."""
    if not is_supported(target.dtype):
        raise Unsupported("it writes into an array of texts", "Keep numbers in the array.")
    if is_numeric(value):
        number = numbers.cast(c, value, target.dtype.type)
        _before_writing(c, target)
        over(
            c, [target], lambda at: numbers.store_element(c, target.dtype, target.data, at, number)
        )
    elif isinstance(value, View):
        if not target.shape and value.shape:
            c.leave("it assigns an array to one element")
        are_apart = target.owner != value.owner and {target.owner, value.owner} <= c.code.allocated
        source = copy_of(c, value, value.dtype) if may_overlap and not are_apart else value
        source = broadcast(c, source, target.shape)
        _before_writing(c, target)
        _copy_elements(c, target, source)
    else:
        c.split(value, partial(_assign_kind, c, target, may_overlap))


def _assign_kind(c: Flow, target: View, may_overlap: bool, value: Value) -> None:
    if is_numeric(value) or isinstance(value, View):
        assign(c, target, value, may_overlap)
    else:
        made = c.call(np.array, value, Known(target.dtype))
        if isinstance(made, View) and len(made.shape) > len(target.shape):
            c.leave(_SHAPES_DIFFER)
        c.split(made, lambda one: assign(c, target, one, may_overlap=False))


def copy_of(c: Flow, view: View, dtype: np.dtype[Any]) -> View:
    _copy_elements(c, result := new_array(c, view.shape, dtype), view)
    return result


def _copy_elements(c: Flow, target: View, source: View) -> None:
    def body(to: Operand, at: Operand) -> None:
        value = numbers.cast(c, element(c, source, at), target.dtype.type, wraps=True)
        numbers.store_element(c, target.dtype, target.data, to, value)

    if target.is_dense and source.is_dense and target.dtype == source.dtype:
        size = c.code.mul(size_of(c, target.shape), target.dtype.itemsize)
        c.code.copy(target.data, source.data, size)
    else:
        over(c, [target, source], body)


def _before_writing(c: Flow, view: View) -> None:
    code, size = c.code, view.dtype.itemsize
    if view.owner in code.allocated:
        return
    lowest: Operand = 0
    span: Operand = code.mul(size_of(c, view.shape), size)
    if not view.is_dense:
        highest: Operand = size
        for length, stride in zip(view.shape, view.strides, strict=True):
            reach = code.mul(code.sub(length, 1), stride)
            lowest = code.add(lowest, code.least(reach, 0))
            highest = code.add(highest, code.most(reach, 0))
        span = code.select(code.test("eq", span, 0), 0, code.sub(highest, lowest))
    before_writing_elements(c, view.owner, code.add(view.data, lowest), span)


def dtype_named(value: Value) -> np.dtype[Any]:
    if not isinstance(value, Known):
        raise Unsupported("it uses a dtype that varies")
    return np.dtype(value.value)


def fixed_items(c: Flow, value: Value) -> tuple[Value, ...]:
    """Return the items of a sequence whose length never varies."""
    if isinstance(value, Items) and issubclass(value.cls, tuple | list):
        return value.items
    is_sequence = isinstance(value, View) or (
        region_of(value) and hasattr(class_of(value), "index")
    )
    if is_sequence and isinstance(length := c.call(len, value), Known) and length.value <= 64:
        get = class_of(value).__getitem__
        return tuple(c.call(get, value, Known(index)) for index in range(length.value))
    raise Unsupported("it needs a sequence whose length never varies")


def shape_named(c: Flow, value: Value) -> list[Operand]:
    return [
        numbers.as_index(c, x) for x in ([value] if is_numeric(value) else fixed_items(c, value))
    ]


@primitive()
def uninitialized(c: Flow, shape: Value, dtype: Value) -> Value:
    return new_array(c, shape_named(c, shape), dtype_named(dtype))


@primitive()
def zeroed(c: Flow, shape: Value, dtype: Value) -> Value:
    view = new_array(c, shape_named(c, shape), dtype_named(dtype))
    c.code.zero(view.data, c.code.mul(size_of(c, view.shape), view.dtype.itemsize))
    return view


@primitive()
def converted(c: Flow, view: View, dtype: Value) -> Value:
    """Return a copy with this dtype, which is laid out as the array is."""
    if view.is_dense:
        return copy_of(c, view, dtype_named(dtype))
    return elementwise(c, lambda x: x, [view], dtype_named(dtype))


@primitive(np.ndarray.copy)
def dense_copy(c: Flow, view: View) -> Value:
    return copy_of(c, view, view.dtype)


@primitive(splits=1)
def fill(c: Flow, target: View, value: Value) -> None:
    """Do `target[...] = value`, where the two share no memory."""
    assign(c, target, value, may_overlap=False)


@primitive()
def mapped(c: Flow, function: Value, dtype: Value, *operands: Value) -> Value:
    """Return an array of a function's results for the elements of operands, which it broadcasts."""
    if not any(isinstance(x, View) for x in operands):
        operands = (c.call(np.asarray, operands[0]), *operands[1:])
    return elementwise(c, partial(c.call, function), operands, dtype_named(dtype))


@primitive()
def stretched(c: Flow, view: View, shape: Value) -> Value:
    """Return the array broadcast to a shape, for reading only."""
    return broadcast(c, view, shape_named(c, shape))


@primitive(np.ndarray.shape)
def _shape(c: Flow, view: View) -> Value:
    return record(*map(integer, view.shape))


@primitive(np.ndarray.dtype)
def _dtype(c: Flow, view: View) -> Value:
    return Known(view.dtype)


@primitive(np.ndarray.size)
def _size(c: Flow, view: View) -> Value:
    return integer(size_of(c, view.shape))


@primitive()
def is_dense(c: Flow, view: View) -> Value:
    dense = c.dense_strides(view.shape, view.dtype.itemsize)
    found: Any = True
    for length, stride, expected in (
        () if view.is_dense else zip(view.shape, view.strides, dense, strict=True)
    ):
        fits = c.code.either(c.code.test("sle", length, 1), c.code.test("eq", stride, expected))
        found = c.code.both(found, fits)
    return c.boolean(found)


@primitive()
def with_axes(c: Flow, view: View, axes: Value) -> Value:
    order = [
        x % max(len(view.shape), 1) if isinstance(x, int) else -1 for x in shape_named(c, axes)
    ]
    if sorted(order) != list(range(len(view.shape))):
        raise Unsupported("it uses axes that vary, or that the array does not have")
    return transposed(view, order)


@primitive()
def reshaped(c: Flow, view: View, shape: Value) -> Value:
    """Return a view if NumPy would, and otherwise a copy."""
    code, lengths, size = c.code, shape_named(c, shape), size_of(c, view.shape)
    for length in lengths:
        c.require(length == -1 or code.test("ult", length, _MOST_ELEMENTS), _SHAPES_DIFFER)
    if lengths.count(-1) == 1:
        rest = size_of(c, [length for length in lengths if length != -1])
        c.require(code.test("sgt", rest, 0), _SHAPES_DIFFER)
        is_fixed = isinstance(size, int) and isinstance(rest, int)
        lengths[lengths.index(-1)] = (
            int(size) // int(rest) if is_fixed else code.op("sdiv", size, rest)
        )
    c.require(-1 not in lengths and code.test("eq", size_of(c, lengths), size), _SHAPES_DIFFER)
    sizes: Any = (*view.shape, *view.strides, *lengths)
    long_axes = [axis for axis, length in enumerate(view.shape) if length != 1]
    if not view.is_dense and len(long_axes) == 1:
        return rearranged(view, lengths, c.dense_strides(lengths, view.strides[long_axes[0]]))  # type: ignore[arg-type]
    if not view.is_dense and all(isinstance(x, int) for x in sizes):
        if (strides := _strides_of_a_view(view, lengths)) is not None:
            return rearranged(view, lengths, strides)
        view = copy_of(c, view, view.dtype)
    elif not view.is_dense:
        dense = numbers.is_nonzero(c, is_dense(c, view))
        c.require(dense, "it reshapes a slice whose size varies")
    return rearranged(view, lengths, c.dense_strides(lengths, view.dtype.itemsize), is_dense=True)


def _strides_of_a_view(view: Any, lengths: Any) -> tuple[int, ...] | None:
    span = sum(abs(n * step) for n, step in zip(view.shape, view.strides, strict=True)) + 8
    whole = np.zeros(2 * span, np.uint8)
    example = np.ndarray(view.shape, view.dtype, whole, span, view.strides)
    result = example.reshape(lengths)
    return result.strides if np.may_share_memory(result, whole) or not math.prod(lengths) else None


@primitive()
def reinterpreted(c: Flow, view: View, dtype: Value) -> Value:
    new, old = dtype_named(dtype), view.dtype
    if not is_supported(new) or not view.shape or view.strides[-1] != old.itemsize:
        raise Unsupported(f"it views an array as {new}")
    size = c.code.mul(view.shape[-1], old.itemsize)
    for number in (size, view.data, *view.strides[:-1]):
        c.require(c.code.test("eq", c.code.op("and", number, new.itemsize - 1), 0), _SHAPES_DIFFER)
    last = size // new.itemsize if isinstance(size, int) else c.code.op("sdiv", size, new.itemsize)
    shape, strides = (*view.shape[:-1], last), (*view.strides[:-1], new.itemsize)
    return replace(view, dtype=new, shape=shape, strides=strides, boxed=None)


@primitive()
def matrix_product(c: Flow, x: View, y: View) -> Value:
    """Multiply two matrices of one dtype by NumPy's own loop, whose sums are its BLAS's."""
    c.require(c.code.test("eq", x.shape[1], y.shape[0]), _SHAPES_DIFFER)
    out = new_array(c, (x.shape[0], y.shape[1]), x.dtype)
    strides = [0, 0, 0, *x.strides, *y.strides, *out.strides]
    lengths = [1, *x.shape, y.shape[1]]
    numbers.call_loop(
        c, np.matmul, [x.dtype.type] * 3, [x.data, y.data, out.data], lengths, strides
    )
    return out
