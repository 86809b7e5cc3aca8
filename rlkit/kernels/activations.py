"""Activations over flat float32 arrays, in forms that vectorise."""

import math

import numpy as np

from rlkit.kernels.jit import kernel

NONE, TANH, RELU, ELU = range(4)
BY_NAME = {"tanh": TANH, "relu": RELU, "elu": ELU}

ZERO, ONE = np.float32(0), np.float32(1)

# tanh(x) = x P(x^2) / Q(x^2) on [-9, 9]: a minimax fit with a relative error of 2.2e-8, below
# float32 rounding. Past 9, tanh rounds to 1.
_TANH_LIMIT = np.float32(9)
_P1, _P2, _P3, _P4 = map(np.float32, (0.133839804, 0.0034989962, 2.06612646e-5, 1.34198249e-8))
_Q1, _Q2, _Q3, _Q4 = map(np.float32, (0.467173019, 0.0258902068, 3.29103858e-4, 7.80473057e-7))


@kernel
def clamp(x: np.float32, limit: np.float32) -> np.float32:
    """Clip to +/- limit, and leave NaN as it is."""
    x = limit if x > limit else x
    return -limit if x < -limit else x


@kernel
def activate(kind: int, values: np.ndarray) -> None:
    if kind == TANH:
        for i in range(len(values)):
            x = clamp(values[i], _TANH_LIMIT)
            s = x * x
            p = (((_P4 * s + _P3) * s + _P2) * s + _P1) * s + ONE
            q = (((_Q4 * s + _Q3) * s + _Q2) * s + _Q1) * s + ONE
            values[i] = x * p / q
    elif kind == RELU:
        for i in range(len(values)):
            values[i] = ZERO if values[i] < ZERO else values[i]
    elif kind == ELU:
        for i in range(len(values)):
            if values[i] < ZERO:
                values[i] = math.exp(values[i]) - ONE


@kernel
def backpropagate(kind: int, outputs: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the gradient at an activation's outputs into the gradient at its inputs."""
    if kind == TANH:
        for i in range(len(gradient)):
            gradient[i] *= ONE - outputs[i] * outputs[i]
    elif kind == RELU:
        for i in range(len(gradient)):
            gradient[i] = gradient[i] if outputs[i] > ZERO else ZERO
    elif kind == ELU:
        for i in range(len(gradient)):
            gradient[i] *= ONE if outputs[i] > ZERO else outputs[i] + ONE


@kernel
def add_bias_and_activate(kind: int, values: np.ndarray, bias: np.ndarray) -> None:
    """`values` is [rows, len(bias)]."""
    for r in range(len(values)):
        row = values[r]
        for j in range(len(bias)):
            row[j] += bias[j]
        activate(kind, row)
