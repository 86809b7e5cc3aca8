"""The step-by-step part of an LSTM, forward and backward, with resets inside the sequence.

Arrays are time-major. A state is [h, c], and the gates are in torch's order: input, forget,
candidate, output.
"""

import numpy as np

from rlkit.kernels.activations import HALF, ONE, TANH, activate
from rlkit.kernels.blas import NEITHER, matmul
from rlkit.kernels.jit import kernel


@kernel
def forward(
    gates: np.ndarray,
    weight: np.ndarray,
    keep: np.ndarray,
    start: np.ndarray,
    h_in: np.ndarray,
    c_in: np.ndarray,
    tanh_c: np.ndarray,
    states: np.ndarray,
) -> None:
    """Turn `gates` [L, B * 4H] from the inputs' share into gate values, and fill the last four.

    `weight` is [H, 4H]. `keep` [L, B] is 0 where an episode starts. `h_in` and `c_in` are each
    step's state after any reset, which the backward pass needs.
    """
    length, batch = keep.shape
    size = states.shape[2] // 2
    for t in range(length):
        previous = start if t == 0 else states[t - 1]
        for b in range(batch):
            h, c, old_h, old_c = h_in[t, b], c_in[t, b], previous[b], previous[b, size:]
            for j in range(size):
                h[j], c[j] = old_h[j] * keep[t, b], old_c[j] * keep[t, b]
        matmul(gates[t], 1.0, h_in[t], weight, batch, size, 4 * size, NEITHER)
        # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one vectorised tanh serves all four gates.
        for block in range(4 * batch):
            if block % 4 != 2:
                gate = gates[t, block * size :]
                for j in range(size):
                    gate[j] *= HALF
        activate(TANH, gates[t])
        for block in range(4 * batch):
            if block % 4 != 2:
                gate = gates[t, block * size :]
                for j in range(size):
                    gate[j] = HALF * gate[j] + HALF
        for b in range(batch):
            i = gates[t, 4 * size * b :]
            f, g, o = i[size:], i[2 * size :], i[3 * size :]
            old_c, h, c, squashed = c_in[t, b], states[t, b], states[t, b, size:], tanh_c[t, b]
            for j in range(size):
                c[j] = squashed[j] = f[j] * old_c[j] + i[j] * g[j]
            activate(TANH, squashed)
            for j in range(size):
                h[j] = o[j] * squashed[j]


@kernel
def backward(
    d_output: np.ndarray,
    gates: np.ndarray,
    weight: np.ndarray,
    keep: np.ndarray,
    c_in: np.ndarray,
    tanh_c: np.ndarray,
    carried: np.ndarray,
    d_gates: np.ndarray,
) -> None:
    """From the gradient at every h, fill `d_gates` with the one before the gates' activations.

    `weight` is [4H, H]. `carried` [2, B, H] is scratch that starts as zeros.
    """
    length, batch, size = d_output.shape
    for t in range(length - 1, -1, -1):
        for b in range(batch):
            i, di = gates[t, 4 * size * b :], d_gates[t, 4 * size * b :]
            f, g, o = i[size:], i[2 * size :], i[3 * size :]
            df, dg, do = di[size:], di[2 * size :], di[3 * size :]
            dh, dc, own = carried[0, b], carried[1, b], d_output[t, b]
            squashed, old_c = tanh_c[t, b], c_in[t, b]
            # Short loops: with many arrays in one, the compiler gives up on vectorising it.
            for j in range(size):
                dh[j] += own[j]
            for j in range(size):
                do[j] = dh[j] * squashed[j] * o[j] * (ONE - o[j])
            for j in range(size):
                dc[j] += dh[j] * o[j] * (ONE - squashed[j] * squashed[j])
            for j in range(size):
                di[j] = dc[j] * g[j] * i[j] * (ONE - i[j])
            for j in range(size):
                df[j] = dc[j] * old_c[j] * f[j] * (ONE - f[j])
            for j in range(size):
                dg[j] = dc[j] * i[j] * (ONE - g[j] * g[j])
            for j in range(size):
                dc[j] *= f[j] * keep[t, b]
        matmul(carried[0], 0.0, d_gates[t], weight, batch, 4 * size, size, NEITHER)
        for b in range(batch):
            dh = carried[0, b]
            for j in range(size):
                dh[j] *= keep[t, b]
