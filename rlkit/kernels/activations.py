"""Activations over flat float32 arrays, in forms that vectorise."""

import math

import numpy as np

from rlkit.kernels.jit import kernel

NONE, TANH, RELU, ELU, SILU = range(5)
BY_NAME = {"linear": NONE, "tanh": TANH, "relu": RELU, "elu": ELU, "silu": SILU}

ZERO, HALF, ONE = map(np.float32, (0, 0.5, 1))

# tanh(x) = x P(x^2) / Q(x^2) on [-9, 9]: a minimax fit with a relative error of 2.2e-8, below
# float32 rounding. Past 9, tanh rounds to 1.
_TANH_LIMIT = np.float32(9)
_P1, _P2, _P3, _P4 = map(np.float32, (0.133839804, 0.0034989962, 2.06612646e-5, 1.34198249e-8))
_Q1, _Q2, _Q3, _Q4 = map(np.float32, (0.467173019, 0.0258902068, 3.29103858e-4, 7.80473057e-7))

_EXP_LIMIT, _LOG2_E = np.float32(87), np.float32(1 / math.log(2))
_LN2_HEAD = np.float32(355 / 512)  # so few bits that its multiples are exact
_LN2_TAIL = np.float32(math.log(2) - 355 / 512)
_ROUNDER = np.float32(1.5 * 2**23 + 127)  # a sum with it ends in the bits of a float's exponent
_E2, _E3, _E4, _E5, _E6, _E7 = (np.float32(1 / math.factorial(n)) for n in range(2, 8))


@kernel
def clamp(x: np.float32, limit: np.float32) -> np.float32:
    """Clip to +/- limit, and leave NaN as it is."""
    x = limit if x > limit else x
    return -limit if x < -limit else x


@kernel
def exp(x: np.float32) -> np.float32:
    """As 2^k e^r, with r small enough for Taylor's series. Past +/- 87 it is infinity or 0."""
    rounded = np.float32(x * _LOG2_E + _ROUNDER)
    k = rounded - _ROUNDER
    r = x - k * _LN2_HEAD - k * _LN2_TAIL
    series = ((((((_E7 * r + _E6) * r + _E5) * r + _E4) * r + _E3) * r + _E2) * r + ONE) * r + ONE
    result = series * np.int32(rounded.view(np.int32) << 23).view(np.float32)
    result = np.float32(np.inf) if x > _EXP_LIMIT else result
    return ZERO if x < -_EXP_LIMIT else result


@kernel
def activate(kind: int, values: np.ndarray) -> None:
    if kind == TANH:
        for i in range(len(values)):
            x = clamp(values[i], _TANH_LIMIT)
            s = x * x
            p = (((_P4 * s + _P3) * s + _P2) * s + _P1) * s + ONE
            q = (((_Q4 * s + _Q3) * s + _Q2) * s + _Q1) * s + ONE
            values[i] = x * p / q
    # Adding zero makes every value a store. Otherwise the stores are masked, which on AMD's AVX2
    # takes five times as long.
    elif kind == RELU:
        for i in range(len(values)):
            values[i] = ZERO if values[i] < ZERO else values[i] + ZERO
    elif kind == ELU:
        for i in range(len(values)):
            values[i] = exp(values[i]) - ONE if values[i] < ZERO else values[i] + ZERO


@kernel
def silu(values: np.ndarray, slopes: np.ndarray) -> None:
    """Unlike the others' slopes, its own cannot be told from its outputs."""
    for i in range(len(values)):
        gate = ONE / (ONE + exp(-values[i]))
        values[i] *= gate
        slopes[i] = gate + values[i] * (ONE - gate)


@kernel
def backpropagate(kind: int, outputs: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the gradient at an activation's outputs into the gradient at its inputs.

    For `SILU`, `outputs` has its slopes.
    """
    if kind == TANH:
        for i in range(len(gradient)):
            gradient[i] *= ONE - outputs[i] * outputs[i]
    elif kind == RELU:
        for i in range(len(gradient)):
            gradient[i] = gradient[i] if outputs[i] > ZERO else ZERO
    elif kind == ELU:
        for i in range(len(gradient)):
            gradient[i] *= ONE if outputs[i] > ZERO else outputs[i] + ONE
    elif kind == SILU:
        for i in range(len(gradient)):
            gradient[i] *= outputs[i]


@kernel
def add_bias_and_activate(kind: int, values: np.ndarray, bias: np.ndarray) -> None:
    """`values` is [rows, len(bias)]."""
    for r in range(len(values)):
        row = values[r]
        for j in range(len(bias)):
            row[j] += bias[j]
        activate(kind, row)
