"""The rules for padding and pooling, on tensors of [rows, channels, *space]."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch

from rlkit.execution.native import maths
from rlkit.execution.native.expressions import (
    Expr,
    Indexed,
    NotLoweredError,
    expression,
    load,
    position,
    where,
)
from rlkit.execution.native.lowering import Lowering
from rlkit.execution.native.rules import RULES, rule
from rlkit.execution.refs import Ref, Shape

_MOST_UNROLLED = 36


class Window(NamedTuple):
    """How a kernel moves over the last axes of a tensor."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    places: Shape
    """How many times it fits along each axis."""

    @classmethod
    def of(cls, places: Shape, kernel: Any, stride: Any, padding: Any, dilation: Any) -> "Window":
        """Take torch's arguments, in which one number may stand for all axes."""
        given = kernel, stride or kernel, padding, dilation
        lists = [[each] if isinstance(each, int) else each for each in given]
        kernel, stride, padding, dilation = (tuple(x) * (len(places) // len(x)) for x in lists)
        return cls(kernel, stride, padding, dilation, places)

    def padded_shape(self, x: Ref) -> Shape:
        rank = len(self.kernel)
        sizes = (
            max(size + padding, (places - 1) * stride + (kernel - 1) * dilation + 1)
            for size, kernel, stride, padding, dilation, places in zip(
                x.shape[-rank:], *self, strict=True
            )
        )
        return *x.shape[:-rank], *sizes

    def inside(self, padded: Ref, x: Ref) -> Ref:
        """Return the part of a padded tensor that is `x`."""
        for axis, padding in enumerate(self.padding, -len(self.padding)):
            padded = padded.narrow(axis, padding, x.shape[axis])
        return padded

    def padded(self, code: Lowering, x: Ref, fill: float = 0) -> Ref:
        if (shape := self.padded_shape(x)) == x.shape:
            return x
        padded = code.temporary_like(x, shape)
        code.store(padded, fill)
        code.store(self.inside(padded, x), x)
        return padded

    def views(self, padded: Ref) -> Ref:
        """Return what the kernel sees, as [..., *places, *kernel]."""
        rank = len(self.kernel)
        strides = padded.strides[-rank:]
        places = [(n, a * b) for n, a, b in zip(self.places, self.stride, strides, strict=True)]
        taps = [(n, a * b) for n, a, b in zip(self.kernel, self.dilation, strides, strict=True)]
        return padded.with_axes([*padded.axes[:-rank], *places, *taps])

    def taps(self, padded: Ref) -> Iterator[tuple[Shape, Ref]]:
        """Yield each element of the kernel, and what it sees at all places."""
        if math.prod(self.kernel) > _MOST_UNROLLED:
            raise NotLoweredError
        views, rank = self.views(padded), len(self.kernel)
        seen = views.with_axes(views.axes[:-rank])
        for tap in product(*map(range, self.kernel)):
            offset = sum(i * stride for i, stride in zip(tap, views.strides[-rank:], strict=True))
            yield tap, seen._replace(offset=seen.offset + offset)

    def starts(self) -> list[Expr]:
        """Return where the kernel begins along each axis, which in the padding is below 0."""
        return [
            position((n, *[1] * (len(self.places) - 1 - axis)), [0]) * self.stride[axis]
            - self.padding[axis]
            for axis, n in enumerate(self.places)
        ]


# Padding


@rule("constant_pad_nd")
def _pad(code: Lowering, out: Ref, x: Ref, amounts: list[int], fill: Any = 0) -> None:
    if max(amounts, default=0) > 0:
        code.store(out, fill)
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        length = x.shape[-axis] + min(before, 0) + min(after, 0)
        if length <= 0:
            raise NotLoweredError
        x, out = x.narrow(-axis, max(-before, 0), length), out.narrow(-axis, max(before, 0), length)
    code.store(out, x)


def _unpad(reflects: bool, code: Lowering, out: Ref, grad: Ref, x: Ref, amounts: list[int]) -> None:
    """Add the gradient of each border into the elements that it was copied from."""
    if min(amounts) < 0:
        raise NotLoweredError
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        size = x.shape[-axis]
        inner = grad.narrow(-axis, before, size)
        code.store(folded := code.temporary_like(inner, inner.shape), inner)
        for place in (*range(-before, 0), *range(size, size + after)):
            edge = min(max(place, 0), size - 1)
            target = folded.narrow(-axis, 2 * edge - place if reflects else edge, 1)
            code.store(target, load(target) + grad.narrow(-axis, before + place, 1))
        grad = folded
    code.store(out, grad)


rule("reflection_pad1d_backward", "reflection_pad2d_backward")(partial(_unpad, True))
rule("replication_pad1d_backward", "replication_pad2d_backward")(partial(_unpad, False))


# Pooling


@rule("max_pool2d_with_indices")
def _max_pool(
    code: Lowering,
    outs: list[Ref],
    x: Ref,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> None:
    """As in torch, the index is that of the first maximum, or of the last NaN."""
    if not x.dtype.is_floating_point:
        raise NotLoweredError
    window, width = Window.of(outs[0].shape[-2:], kernel, stride, padding, dilation), x.shape[-1]
    (top, left), (down, across) = window.starts(), window.dilation
    # Where everything is -inf, the answer is the first element that is no padding.
    skipped = [maths.maximum(n - 1 - at, 0) / n * n for at, n in ((top, down), (left, across))]
    best, index = expression(-math.inf, x.dtype), (skipped[0] * width + skipped[1]).to(torch.int32)
    for (row, column), seen in window.taps(window.padded(code, x, -math.inf)):
        is_better = ((value := load(seen)) > best) | value.is_nan()
        best = where(is_better, value, best)
        index = where(is_better, row * down * width + column * across, index)
    code.store(outs[0], best)
    code.store(outs[1], index.to(torch.int64) + (top * width + left))


@rule("max_pool2d_with_indices_backward", "adaptive_max_pool2d_backward")
def _max_pool_backward(code: Lowering, out: Ref, grad: Ref, x: Ref, *rest: Any) -> None:
    (height, down), (width, across) = out.axes[-2:]
    if height > 1 and width > 1 and down != width * across:
        raise NotLoweredError
    base = out._replace(shape=grad.shape, strides=(*out.strides[:-2], 0, 0))
    order = sorted(range(len(grad.shape)), key=lambda axis: -grad.strides[axis])
    base, grad, index = (ref.permuted(order) for ref in (base, grad, rest[-1]))
    place = load(index).provided((load(index) >= 0) & (load(index) < height * width))
    code.store(out, 0)
    code.store(Indexed(base, out), grad, "add", place * (across if width > 1 else down))


def _divisor(window: Window, x: Ref, counts_padding: bool, override: int | None) -> Any:
    if override:
        return override
    if window.padded_shape(x) == x.shape:
        return math.prod(window.kernel)
    count = expression(1, torch.int64)
    for start, size, kernel, padding in zip(
        window.starts(), x.shape[-2:], window.kernel, window.padding, strict=True
    ):
        margin = padding if counts_padding else 0
        count *= maths.minimum(start + kernel, size + margin) - maths.maximum(start, -margin)
    return count


@rule("avg_pool2d")
def _mean_pool(
    code: Lowering,
    out: Ref,
    x: Ref,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> None:
    window = Window.of(out.shape[-2:], kernel, stride, padding, 1)
    total = code.temporary_like(out, out.shape)
    _add_up(code, total, window.views(window.padded(code, x)))
    code.store(out, load(total) / _divisor(window, x, counts_padding, divisor))


def _add_up(code: Lowering, out: Ref, views: Ref) -> None:
    code.store(out.unsqueeze(-1).unsqueeze(-1), views, "add" if views.numel > out.numel else None)


@rule("avg_pool2d_backward")
def _mean_pool_backward(
    code: Lowering, out: Ref, grad: Ref, x: Ref, kernel: Any, stride: Any, padding: Any, *rest: Any
) -> None:
    window = Window.of(grad.shape[-2:], kernel, stride, padding, 1)
    padded, shares = (code.temporary_like(out, n) for n in (window.padded_shape(x), grad.shape))
    code.store(padded, 0)
    code.store(shares, load(grad) / _divisor(window, x, *rest[1:]))
    if all(map(int.__le__, window.kernel, window.stride)):
        code.store(window.views(padded), shares.unsqueeze(-1).unsqueeze(-1))
    else:
        for _, seen in window.taps(padded):
            code.store(seen, load(seen) + shares)
    code.store(out, window.inside(padded, x))


def _even_kernel(large: Ref, small: Sequence[int]) -> list[int]:
    pairs = list(zip(large.shape[-2:], small[-2:], strict=True))
    if any(whole % part for whole, part in pairs):
        raise NotLoweredError("windows of uneven size")
    return [whole // part for whole, part in pairs]


@rule("_adaptive_avg_pool2d")
def _adaptive_mean_pool(code: Lowering, out: Ref, x: Ref, size: list[int]) -> None:
    _mean_pool(code, out, x, _even_kernel(x, size))


@rule("_adaptive_avg_pool2d_backward")
def _adaptive_mean_pool_backward(code: Lowering, out: Ref, grad: Ref, x: Ref) -> None:
    _mean_pool_backward(code, out, grad, x, _even_kernel(x, grad.shape), (), 0, False, True, None)


@rule("adaptive_max_pool2d")
def _adaptive_max_pool(code: Lowering, outs: list[Ref], x: Ref, size: list[int]) -> None:
    if size != [1, 1]:
        _max_pool(code, outs, x, _even_kernel(x, size))
    else:
        RULES["max"](code, outs, x, [-2, -1])


@rule("upsample_nearest2d_backward")
def _upsample_backward(code: Lowering, out: Ref, grad: Ref, *rest: Any) -> None:
    kernel = _even_kernel(grad, out.shape)
    if any(scale not in (None, size) for scale, size in zip(rest[2:], kernel, strict=False)):
        raise NotLoweredError
    _add_up(code, out, Window.of(out.shape[-2:], kernel, (), 0, 1).views(grad))
