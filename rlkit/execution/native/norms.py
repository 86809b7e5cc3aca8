"""The rules for layer, group and batch norm, which differ only in their axes."""

import math
from typing import Any

from rlkit.execution.native.expressions import Expr, load
from rlkit.execution.native.lowering import Lowering
from rlkit.execution.native.rules import mean_of, rule, store_reduced
from rlkit.execution.refs import Ref


def _normalise(
    code: Lowering, outs: list[Ref], x: Ref, axes: list[int], weight: Any, bias: Any, eps: float
) -> Expr:
    """Store the result, the mean and the inverse deviation, and return the variance."""
    out, mean, scale = outs
    code.store(mean, mean_of(code, load(x), axes))
    centred = load(x) - mean
    variance = mean_of(code, centred * centred, axes)
    code.store(scale, 1 / (variance + eps).call("sqrt"))
    _store_affine(code, out, centred * scale, weight, bias)
    return variance


def _store_affine(code: Lowering, out: Ref, value: Expr, weight: Any, bias: Any) -> None:
    value = value if weight is None else value * weight
    code.store(out, value if bias is None else value + bias)


def _gradients(
    code: Lowering,
    outs: list[Any],
    grad: Ref,
    normalised: Expr,
    scale: Any,
    weight: Ref | None,
    axes: list[int] | None,
    shared: list[int],
) -> None:
    """Store those of the input, the weight and the bias.

    The statistics were taken over `axes`, or are fixed. A weight is `shared` along those axes.
    """
    (to_input, to_weight, to_bias), inner = outs, load(grad) * (weight or 1)
    if to_input is not None and axes is not None:
        drift, tilt = (code.computed(mean_of(code, y, axes)) for y in (inner, inner * normalised))
        inner = inner - drift - normalised * tilt
    if to_input is not None:
        code.store(to_input, inner * scale)
    if to_weight is not None:
        store_reduced(code, to_weight, code.reduced("add", load(grad) * normalised, shared))
    if to_bias is not None:
        store_reduced(code, to_bias, code.reduced("add", load(grad), shared))


@rule("native_layer_norm")
def _layer_norm(
    code: Lowering, outs: list[Ref], x: Ref, shape: list[int], weight: Any, bias: Any, eps: float
) -> None:
    _normalise(code, outs, x, list(range(len(x.shape)))[-len(shape) :], weight, bias, eps)


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    code: Lowering,
    outs: list[Ref | None],
    grad: Ref,
    x: Ref,
    shape: list[int],
    mean: Ref,
    scale: Ref,
    weight: Ref | None,
    *unused: Any,
) -> None:
    axes, split = list(range(len(x.shape))), -len(shape)
    _gradients(
        code, outs, grad, (load(x) - mean) * scale, scale, weight, axes[split:], axes[:split]
    )


def _extended(ref: Ref | None, count: int) -> Any:
    """Add axes of length 1 at the end."""
    return ref and ref.with_axes([*ref.axes, *[(1, 0)] * count])


def _grouped(ref: Ref | None, groups: int, axis: int = 1) -> Any:
    return ref and ref.unflattened(axis, groups)


@rule("native_group_norm")
def _group_norm(
    code: Lowering, outs: list[Ref], x: Ref, weight: Any, bias: Any, *rest: Any
) -> None:
    (*_, groups, eps), rank = rest, len(x.shape)
    places = [_grouped(outs[0], groups), *(_extended(each, rank - 1) for each in outs[1:])]
    weight, bias = (_extended(_grouped(each, groups, 0), rank - 2) for each in (weight, bias))
    _normalise(code, places, _grouped(x, groups), list(range(2, rank + 1)), weight, bias, eps)


@rule("native_group_norm_backward")
def _group_norm_backward(
    code: Lowering, outs: list[Any], grad: Ref, x: Ref, mean: Ref, scale: Ref, *rest: Any
) -> None:
    (weight, *_, groups, _), rank = rest, len(x.shape)
    places = [_grouped(outs[0], groups), *(_grouped(each, groups, 0) for each in outs[1:])]
    mean, scale = (_extended(each, rank - 1) for each in (mean, scale))
    normalised = (load(_grouped(x, groups)) - mean) * scale
    weight, axes = _extended(_grouped(weight, groups, 0), rank - 2), list(range(2, rank + 1))
    _gradients(
        code, places, _grouped(grad, groups), normalised, scale, weight, axes, [0, *axes[1:]]
    )


@rule("native_batch_norm")
def _batch_norm(code: Lowering, outs: list[Ref], x: Ref, *rest: Any) -> None:
    (*vectors, is_training, momentum, eps), axes = rest, [0, *range(2, len(x.shape))]
    weight, bias, running_mean, running_variance, mean, scale = (
        _extended(each, len(axes) - 1) for each in (*vectors, *outs[1:])
    )
    if not is_training:
        scale = code.computed(1 / (load(running_variance) + eps).call("sqrt"))
        _store_affine(code, outs[0], (load(x) - running_mean) * scale, weight, bias)
        return
    places = [outs[0], mean.unsqueeze(0), scale.unsqueeze(0)]
    variance = _normalise(code, places, x, axes, weight, bias, eps)
    count, rate = math.prod(x.shape) // x.shape[1], code.operand(momentum, x.dtype)
    pairs = (running_mean, load(mean)), (running_variance, variance * count / (count - 1))
    for running, value in pairs:
        if running is not None:
            code.store(running.unsqueeze(0), (1 - rate) * running + rate * value)


@rule("native_batch_norm_backward")
def _batch_norm_backward(code: Lowering, outs: list[Any], grad: Ref, x: Ref, *rest: Any) -> None:
    (*vectors, is_training, eps, _), axes = rest, [0, *range(2, len(x.shape))]
    weight, running_mean, running_variance, mean, scale = (
        _extended(each, len(axes) - 1) for each in vectors
    )
    if not is_training:
        mean, scale = running_mean, code.computed(1 / (load(running_variance) + eps).call("sqrt"))
    normalised = (load(x) - mean) * scale
    _gradients(code, outs, grad, normalised, scale, weight, axes if is_training else None, axes)
