"""Gradient clipping and one optimizer step, equal to `learning.optimizer.FlatOptimizer`."""

import math
from typing import NamedTuple

import numpy as np

from rlkit.kernels.jit import kernel, reordering_kernel

ADAM, ADAMW, SGD, RMSPROP = range(4)
BY_NAME = {"adam": ADAM, "adamw": ADAMW, "sgd": SGD, "rmsprop": RMSPROP}

CLIP_EPS = 1e-6


class Optimizer(NamedTuple):
    kind: int
    lr: float
    grad_clip: float
    weight_decay: float
    eps: float
    first_decay: float
    second_decay: float
    first_moment: np.ndarray
    second_moment: np.ndarray
    steps: np.ndarray
    """One element."""


@reordering_kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Over the length of `a`."""
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return float(total)


@kernel
def sum_of_squares(values: np.ndarray) -> float:
    return dot(values, values)


@kernel
def step(optimizer: Optimizer, parameters: np.ndarray, gradient: np.ndarray) -> float:
    """Update `parameters`, zero `gradient`, and return the norm that it had."""
    norm = math.sqrt(sum_of_squares(gradient))
    optimizer.steps[0] += 1
    step_span(optimizer, parameters, gradient, 0, len(gradient), norm, optimizer.steps[0])
    return norm


@kernel
def step_span(
    optimizer: Optimizer,
    all_parameters: np.ndarray,
    whole_gradient: np.ndarray,
    start: int,
    end: int,
    norm: float,
    number: float,
) -> None:
    """The step with this `number` for some of the parameters, given the whole gradient's norm."""
    f32, parameters, gradient = np.float32, all_parameters[start:end], whole_gradient[start:end]
    scale = f32(min(1.0, optimizer.grad_clip / (norm + CLIP_EPS)))
    decoupled = optimizer.kind == ADAMW
    decay = f32(0.0 if decoupled else optimizer.weight_decay)
    shrink = f32(1.0 - optimizer.lr * optimizer.weight_decay if decoupled else 1.0)
    first, second = optimizer.first_moment[start:end], optimizer.second_moment[start:end]
    b1, b2 = optimizer.first_decay, optimizer.second_decay
    keep1, keep2, take2, eps = f32(b1), f32(b2), f32(1 - b2), f32(optimizer.eps)
    lr = f32(optimizer.lr)
    if optimizer.kind == SGD:
        for i in range(len(parameters)):
            first[i] = keep1 * first[i] + scale * gradient[i] + decay * parameters[i]
            parameters[i] -= lr * first[i]
    elif optimizer.kind == RMSPROP:
        for i in range(len(parameters)):
            g = scale * gradient[i] + decay * parameters[i]
            second[i] = keep2 * second[i] + take2 * g * g
            first[i] = keep1 * first[i] + g / (np.sqrt(second[i]) + eps)
            parameters[i] -= lr * first[i]
    else:
        take1 = f32(1 - b1)
        rate = f32(optimizer.lr / (1 - b1**number))
        unbias = f32(1 / math.sqrt(1 - b2**number))
        for i in range(len(parameters)):
            g = scale * gradient[i] + decay * parameters[i]
            m, v = keep1 * first[i] + take1 * g, keep2 * second[i] + take2 * g * g
            first[i], second[i] = m, v
            parameters[i] = shrink * parameters[i] - rate * m / (np.sqrt(v) * unbias + eps)
    for i in range(len(gradient)):
        gradient[i] = 0
