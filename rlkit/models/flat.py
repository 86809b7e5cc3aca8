"""All of a module's trainable parameters in one buffer."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

ALIGNMENT = 16
"""Floats to a cache line. BLAS slows down on operands that straddle lines."""


def aligned(count: int) -> int:
    return -(-count // ALIGNMENT) * ALIGNMENT


def _leave_in_place() -> None:
    pass


class FlatParameters:
    """Makes the module's parameters and gradients views of `data` and `grad`.

    The module stays an ordinary one, while optimizers see a single vector. Moving the
    module to another device afterwards would undo this.
    """

    def __init__(self, module: nn.Module, gradients: bool = True) -> None:
        self._named = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self.offsets: dict[Tensor, int] = {}
        size = 0
        for parameter in self._named.values():
            self.offsets[parameter] = size
            size += aligned(parameter.numel())
        self.data = torch.zeros(size, device=next(module.parameters()).device)
        self.grad, self._zeros = torch.zeros_like(self.data), self.data.new_zeros(ALIGNMENT)
        data, grad = self.by_name(self.data), self.by_name(self.grad)
        self._homes = [
            (parameter, data[name], grad[name] if gradients else None)
            for name, parameter in self._named.items()
        ]
        for parameter in self._named.values():
            parameter.grad = None
        self.gather()
        for rnn in (part for part in module.modules() if isinstance(part, nn.RNNBase)):
            # cuDNN would move the weights to a buffer of its own, which no optimizer has.
            vars(rnn)["flatten_parameters"] = _leave_in_place
            warnings.filterwarnings("ignore", "RNN module weights are not part of single")

    @property
    def named(self) -> dict[str, Tensor]:
        return dict(self._named)

    def gather(self) -> None:
        """Bring back what `zero_grad()` or `p.data = ...` has taken out of the buffers."""
        for parameter, data, grad in self._homes:
            if parameter.data_ptr() != data.data_ptr():
                parameter.data = data.copy_(parameter.detach())
            if grad is not None and parameter.grad is not grad:
                parameter.grad = (
                    grad.zero_() if parameter.grad is None else grad.copy_(parameter.grad)
                )

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        """Return a vector that is laid out like `data`, from a tensor for each parameter."""
        gaps = (self._zeros[: aligned(x.numel()) - x.numel()] for x in parts)
        pairs = zip(parts, gaps, strict=True)
        return torch.cat([x.flatten() for pair in pairs for x in pair if x.numel()])

    def by_name(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of a vector that is laid out like `data`, one for each parameter."""
        return {
            name: vector.narrow(0, self.offsets[p], p.numel()).view(p.shape)
            for name, p in self._named.items()
        }
