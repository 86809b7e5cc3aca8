"""Gradient clipping and one optimizer step, equal to `algorithms.optimizer.FlatOptimizer`."""

import math
from typing import NamedTuple

import numpy as np

from rlkit.kernels.blas import matmul
from rlkit.kernels.jit import kernel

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
    scratch: np.ndarray
    """One float32."""


@kernel
def step(optimizer: Optimizer, parameters: np.ndarray, gradient: np.ndarray) -> float:
    """Update `parameters`, zero `gradient`, and return the norm that it had."""
    f32 = np.float32
    matmul(optimizer.scratch, 0.0, gradient, gradient, 1, len(gradient), 1, False)
    norm = math.sqrt(optimizer.scratch[0])
    scale = f32(min(1.0, optimizer.grad_clip / (norm + CLIP_EPS)))
    optimizer.steps[0] += 1

    decoupled = optimizer.kind == ADAMW
    decay = f32(0.0 if decoupled else optimizer.weight_decay)
    shrink = f32(1.0 - optimizer.lr * optimizer.weight_decay if decoupled else 1.0)
    first, second = optimizer.first_moment, optimizer.second_moment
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
        rate = f32(optimizer.lr / (1 - b1 ** optimizer.steps[0]))
        unbias = f32(1 / math.sqrt(1 - b2 ** optimizer.steps[0]))
        for i in range(len(parameters)):
            g = scale * gradient[i] + decay * parameters[i]
            m, v = keep1 * first[i] + take1 * g, keep2 * second[i] + take2 * g * g
            first[i], second[i] = m, v
            parameters[i] = shrink * parameters[i] - rate * m / (np.sqrt(v) * unbias + eps)
    for i in range(len(gradient)):
        gradient[i] = 0
    return norm
