"""Forward and backward passes through a tree of dense layers, one tile of rows at a time.

A tile is small enough for its activations to stay in cache from the forward pass to the backward.
"""

from typing import Any, NamedTuple

import numpy as np

from rlkit.kernels.activations import SILU, activate, backpropagate, clamp, silu
from rlkit.kernels.blas import FIRST, NEITHER, SECOND, matmul
from rlkit.kernels.jit import kernel, view_kernel
from rlkit.kernels.transpose import transpose

LAYER = np.dtype(
    [
        ("fan_in", np.int64),
        ("fan_out", np.int64),
        ("activation", np.int64),
        # Offsets into the parameters.
        ("weight", np.int64),
        ("bias", np.int64),
        ("end", np.int64),
        # Offsets into the tile's activations. The observations are at 0.
        ("input", np.int64),
        ("output", np.int64),
        # What the activation's backward pass reads: the output, or its slopes.
        ("kept", np.int64),
        # 1 if a later layer reads the same input, so that their gradients add up.
        ("shares_input", np.int64),
        # For an LSTM, the offset into a row of the states.
        ("state", np.int64),
    ]
)


class Network(NamedTuple):
    layers: np.ndarray
    """The policy's layers and its head, then the value function's own layers and its head."""
    policy_head: int
    log_std: int
    """Offset into the parameters, or -1 for discrete actions."""
    parameters: np.ndarray
    transposed: np.ndarray
    """Every weight as [in, out], with which a small forward product takes half the time.
    It may be empty."""
    mask_size: int
    """Columns at the start of an observation that are the action mask, and not features."""
    obs_shift: np.ndarray
    obs_scale: np.ndarray
    obs_limit: np.float32
    activations: np.ndarray
    ones: np.ndarray
    """One per row of a tile. A product with it spreads a bias, or sums a bias's gradient."""
    tile: np.ndarray
    """Row numbers, which start out as 0, 1, 2 and so on."""
    keep: np.ndarray
    """For an LSTM, 0 in the rows where an episode starts."""
    states: np.ndarray
    """For an LSTM, each sequence's state before its first step, and then after its last."""


@kernel
def transpose_weights(net: Network, layers: np.ndarray) -> None:
    for layer in layers:
        if layer.weight == layer.end:
            continue
        weight, transposed = net.parameters[layer.weight :], net.transposed[layer.weight :]
        transpose(weight, layer.fan_out, layer.fan_in, transposed)


@kernel
def load_tile(net: Network, obs: np.ndarray, rows: np.ndarray) -> None:
    """Gather and normalise these `rows` of `obs` [B, D]. Padding, which is -1, gets row 0.

    Any columns after the features go, as they are, to just after the whole tile's features.
    """
    width = len(net.obs_shift)
    more = obs.shape[1] - net.mask_size - width
    for r in range(len(rows) if more else 0):
        source = obs[max(0, rows[r]), net.mask_size + width :]
        for d in range(more):
            net.activations[len(net.tile) * width + r * more + d] = source[d]
    for r in range(len(rows)):
        source, target = obs[max(0, rows[r]), net.mask_size :], net.activations[r * width :]
        for d in range(width):
            standard = (np.float32(source[d]) - net.obs_shift[d]) * net.obs_scale[d]
            target[d] = clamp(standard, net.obs_limit)


@kernel
def dense(net: Network, layer: Any, rows: int) -> None:
    x, fan_in, fan_out = net.activations[layer.input :], layer.fan_in, layer.fan_out
    y = net.activations[layer.output : layer.output + rows * fan_out]
    matmul(y, 0.0, net.ones, net.parameters[layer.bias :], rows, 1, fan_out, NEITHER)
    if len(net.transposed):
        matmul(y, 1.0, x, net.transposed[layer.weight :], rows, fan_in, fan_out, NEITHER)
    else:
        matmul(y, 1.0, x, net.parameters[layer.weight :], rows, fan_in, fan_out, SECOND)
    if layer.activation == SILU:
        silu(y, net.activations[layer.kept :])
    else:
        activate(layer.activation, y)


@view_kernel
def predict(net: Network, rows: int) -> np.ndarray:
    """The output, [rows, width], of a plain stack of dense layers."""
    for layer in net.layers:
        dense(net, layer, rows)
    head = net.layers[-1]
    return net.activations[head.output : head.output + rows * head.fan_out].reshape((rows, -1))


@kernel
def backward(
    net: Network, layers: np.ndarray, rows: int, deltas: np.ndarray, gradient: np.ndarray
) -> None:
    """Add the tile's share to the `gradient` of dense `layers`.

    `deltas` is laid out like the activations, and holds the loss's gradient at the heads.
    """
    for index in range(len(layers) - 1, -1, -1):
        layer = layers[index]
        fan_in, fan_out = layer.fan_in, layer.fan_out
        x, dy = net.activations[layer.input :], deltas[layer.output : layer.output + rows * fan_out]
        backpropagate(layer.activation, net.activations[layer.kept :], dy)
        matmul(gradient[layer.weight :], 1.0, dy, x, fan_out, rows, fan_in, FIRST)
        matmul(gradient[layer.bias :], 1.0, net.ones, dy, 1, rows, fan_out, NEITHER)
        if layer.input > 0:
            dx, weight = deltas[layer.input :], net.parameters[layer.weight :]
            matmul(dx, np.float32(layer.shares_input), dy, weight, rows, fan_out, fan_in, NEITHER)


@kernel
def backward_to_input(net: Network, rows: int, deltas: np.ndarray) -> None:
    """For a plain stack, leave the gradient at its input in `deltas`, and none at its weights."""
    for index in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[index]
        dy = deltas[layer.output : layer.output + rows * layer.fan_out]
        backpropagate(layer.activation, net.activations[layer.kept :], dy)
        weight = net.parameters[layer.weight :]
        matmul(deltas[layer.input :], 0.0, dy, weight, rows, layer.fan_out, layer.fan_in, NEITHER)
