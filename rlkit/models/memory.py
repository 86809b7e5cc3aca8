"""The base of memories, which come between any encoder and the heads."""

from typing import ClassVar

import torch
from torch import Tensor, nn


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
