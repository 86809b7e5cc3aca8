"""Orthogonally initialised layers."""

import math
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.kernels import activations
from rlkit.models.lstm import LSTM

ACTIVATIONS = {
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "silu": nn.SiLU,
    "linear": nn.Identity,
}

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: Layer, gain: float = math.sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Dense(nn.Module):
    """Linear layers, each followed by the activation. With no `hiddens`, the identity."""

    def __init__(
        self, fan_in: int, hiddens: Sequence[int], activation: str, layer_norm: bool = False
    ) -> None:
        super().__init__()
        widths = [fan_in, *hiddens]
        self.layers = nn.ModuleList(orthogonal(nn.Linear(*pair)) for pair in pairwise(widths))
        self.norms = nn.ModuleList(map(nn.LayerNorm, hiddens if layer_norm else ()))
        self.activation = ACTIVATIONS[activation]()
        self.width = widths[-1]
        self.kinds = [activations.BY_NAME[activation]] * len(hiddens)
        self._fused: list[Tensor] = []

    def with_head(self, outputs: int, gain: float) -> "Dense":
        """Add a last layer that has no activation."""
        self.layers.append(orthogonal(nn.Linear(self.width, outputs), gain))
        self.kinds.append(activations.NONE)
        self.width = outputs
        return self

    def fuse(self) -> None:
        """On a CPU, run all layers as one step of autograd. That has no second derivative."""
        if activations.SILU not in self.kinds and not self.norms:
            self._fused = list(self.layers.parameters())

    def forward(self, features: Tensor) -> Tensor:
        if self._fused and features.is_cpu:
            if torch.is_grad_enabled():
                return _Fused.apply(features, self.kinds, *self._fused)
            return torch.from_numpy(_outputs(self.kinds, _arrays(features, *self._fused))[-1])
        for layer, norm, kind in zip_longest(self.layers, self.norms, self.kinds):
            features = layer(features) if norm is None else norm(layer(features))
            features = features if kind == activations.NONE else self.activation(features)
        return features


def fuse_layers(module: nn.Module) -> None:
    for part in module.modules():
        if isinstance(part, Dense | LSTM):
            part.fuse()


def is_all_fused(module: nn.Module) -> bool:
    """Whether torch multiplies none of its weights."""
    fused = {x for part in module.modules() if isinstance(part, Dense) for x in part._fused}
    return all(x in fused and x.is_cpu for x in module.parameters())


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]


def _outputs(kinds: Sequence[Any], arrays: list[np.ndarray]) -> list[np.ndarray]:
    """From the input and each layer's weight and bias, the input and each layer's output."""
    outputs = arrays[:1]
    for kind, weight, bias in zip(kinds, arrays[1::2], arrays[2::2], strict=True):
        outputs.append(outputs[-1] @ weight.T)
        activations.add_bias_and_activate(kind, outputs[-1], bias)
    return outputs


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, kinds: list[int], *parameters: Tensor) -> Tensor:
        context.kinds = kinds
        *context.inputs, output = _outputs(kinds, _arrays(features, *parameters))
        result = torch.from_numpy(output)
        context.save_for_backward(result, *parameters[::2])  # so that autograd sees stale ones
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        output, *weights = _arrays(*context.saved_tensors)
        delta = gradient.clone(memory_format=torch.contiguous_format).numpy()
        wanted = context.needs_input_grad
        gradients: list[Any] = [None] * len(wanted)
        for index in reversed(range(len(weights))):
            activations.backpropagate(context.kinds[index], output.ravel(), delta.ravel())
            output, at = context.inputs[index], 2 + 2 * index
            if wanted[at] or wanted[at + 1]:
                gradients[at : at + 2] = delta.T @ output, delta.sum(0)
            if index or wanted[0]:
                # NumPy's matmul does without BLAS for an outer product, and its dot does not.
                delta = np.dot(delta, weights[index])
        gradients[0] = delta if wanted[0] else None
        return tuple(None if array is None else torch.from_numpy(array) for array in gradients)
