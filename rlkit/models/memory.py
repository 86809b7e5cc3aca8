"""Memories, which come between any encoder and the heads: their base, the LSTM and the GRU."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from rlkit.config.schema import WIDTH, ModelConfig
from rlkit.models.layers import orthogonal

GRU_SIZE = 64


class Memory(nn.Module):
    """The base class of memories, such as an LSTM, which carry state from step to step.

    The constructor takes `(features, config, **memory_config)`: the width of the input, the `model`
    keys, and the user's options.

    Write `step`, and rlkit unrolls it. To handle whole sequences at once, write `forward` instead.
    """

    width: int
    """The width of the output."""
    state_width: int
    """The width of the state that is kept for each env copy."""
    state_shift: int | range = -1
    """Which earlier steps' states `forward` starts from. A range adds an axis after the rows."""
    capturable: ClassVar[bool | None] = None
    """False never captures it. True makes it a notice if it cannot be captured."""

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output [B, width] and the next state. An episode's first state is zeros."""
        raise NotImplementedError(f"{type(self).__name__} needs a step(features, state) method")

    def forward(self, features: Tensor, age: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map features [L, B, D] to outputs [L, B, width] and states [L, B, state_width].

        `age` [L, B] is each step's number in its episode, and nothing may reach back past a 0.
        """
        outputs, states = [], []
        for now, goes_on in zip(features, (age > 0)[..., None], strict=True):
            output, state = self.step(now, state.where(goes_on, 0))
            outputs.append(output)
            states.append(state.detach())
        return torch.stack(outputs), torch.stack(states)


class LSTM(Memory):
    """An LSTM memory, whose state is [h, c]."""

    def __init__(self, features: int, config: ModelConfig) -> None:
        super().__init__()
        size = config.lstm_cell_size
        self.width, self.state_width = size, 2 * size
        self.input = nn.Linear(features, 4 * size)
        self.recurrent = nn.Linear(size, 4 * size, bias=False)
        nn.init.orthogonal_(self.input.weight)
        nn.init.orthogonal_(self.recurrent.weight)
        nn.init.zeros_(self.input.bias)
        # Otherwise half of the cell is forgotten at every step, before anything is learned.
        nn.init.ones_(self.input.bias[size : 2 * size])

    def forward(self, features: Tensor, age: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        drive, keep = self.input(features), (age > 0).to(features.dtype)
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


class GRU(Memory):
    """A gated recurrent unit (Cho et al., arXiv:1406.1078), as `torch.nn.GRUCell` defines it."""

    def __init__(self, features: int, config: ModelConfig, size: int = GRU_SIZE) -> None:
        super().__init__()
        self.width = self.state_width = size = WIDTH.check("model.memory_config.size", size)
        self.input = orthogonal(nn.Linear(features, 3 * size), gain=1)
        self.recurrent = orthogonal(nn.Linear(size, 3 * size), gain=1)
        # Otherwise half of the state is forgotten at every step, before anything is learned.
        nn.init.ones_(self.input.bias[size : 2 * size])

    def forward(self, features: Tensor, age: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward(self.input(features), age, state)  # one product for all steps

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        gates, new = features.split(2 * self.width, -1)
        old_gates, old = self.recurrent(state).split(2 * self.width, -1)
        reset, keep = (gates + old_gates).sigmoid().chunk(2, -1)
        state = torch.lerp(new.addcmul(reset, old).tanh(), state, keep)
        return state, state
