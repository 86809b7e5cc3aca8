"""An LSTM that forgets where an episode starts."""

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from rlkit.config.schema import ModelConfig
from rlkit.models.memory import Memory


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
