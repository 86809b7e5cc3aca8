"""An LSTM that forgets where an episode starts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from rlkit.config.schema import ModelConfig
from rlkit.kernels import lstm
from rlkit.models.memory import Memory


class LSTM(Memory):
    """Its state is [h, c]."""

    capturable = True

    def __init__(self, features: int, config: ModelConfig) -> None:
        super().__init__()
        size = config.lstm_cell_size
        self.width, self.state_width = size, 2 * size
        self._kernel = False
        self.input = nn.Linear(features, 4 * size)
        self.recurrent = nn.Linear(size, 4 * size, bias=False)
        nn.init.orthogonal_(self.input.weight)
        nn.init.orthogonal_(self.recurrent.weight)
        nn.init.zeros_(self.input.bias)
        # Otherwise half of the cell is forgotten at every step, before anything is learned.
        nn.init.ones_(self.input.bias[size : 2 * size])

    def fuse(self) -> None:
        """On a CPU, run the loop as one step of autograd. That has no second derivative."""
        self._kernel = True

    def forward(self, features: Tensor, age: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        drive, keep = self.input(features), (age > 0).to(features.dtype)
        if self._kernel and not features.is_cuda:
            return _KernelRecurrence.apply(drive, self.recurrent.weight, keep, state)
        (h, c), hs, cs = state.chunk(2, -1), [], []
        for gates, kept in zip(drive, keep[..., None], strict=True):
            h, c = _cell(gates, self.recurrent(h * kept), c * kept)
            hs.append(h)
            cs.append(c.detach())
        output = torch.stack(hs)
        return output, torch.cat([output.detach(), torch.stack(cs)], -1)


def _cell(from_input: Tensor, from_state: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    # One launch each way, in place of about ten. torch.compile fuses them by itself.
    if c.is_cuda and get_proxy_mode() is None:
        return torch.ops.aten._thnn_fused_lstm_cell(from_input, from_state, c)[:2]
    i, f, g, o = (from_input + from_state).chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


class _KernelRecurrence(torch.autograd.Function):
    """The loop above in one call each way, since torch spends more on a step than its maths."""

    @staticmethod
    def forward(
        context: Any, drive: Tensor, weight: Tensor, keep: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        (length, batch), size = keep.shape, weight.shape[1]
        gates = drive.detach().numpy().reshape(length, -1).copy()
        h_in, c_in, tanh_c = np.empty((3, length, batch, size), np.float32)
        states = np.empty((length, batch, 2 * size), np.float32)
        matrix, kept = weight.detach().numpy(), keep.contiguous().numpy()
        start = state.contiguous().numpy()
        lstm.forward(gates, matrix.T.copy(), kept, start, h_in, c_in, tanh_c, states)
        context.kept = h_in, gates, matrix, kept, c_in, tanh_c
        record = torch.from_numpy(states)
        context.mark_non_differentiable(record)
        context.set_materialize_grads(False)
        return torch.from_numpy(states[..., :size].copy()), record

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        h_in, gates, weight, keep, c_in, tanh_c = context.kept
        length, batch, size = h_in.shape
        d_gates, carried = np.empty_like(gates), np.zeros((2, batch, size), np.float32)
        d_output = gradients[0].contiguous().numpy()
        lstm.backward(d_output, gates, weight, keep, c_in, tanh_c, carried, d_gates)
        d_drive = torch.from_numpy(d_gates).view(length, batch, -1)
        return d_drive, d_drive.flatten(0, 1).T @ torch.from_numpy(h_in).flatten(0, 1), None, None
