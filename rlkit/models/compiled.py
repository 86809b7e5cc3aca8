"""The built-in MLP, described to the kernels."""

import numpy as np
import torch
from torch import nn

from rlkit.kernels import activations
from rlkit.kernels.mlp import LAYER, Network, transpose_weights
from rlkit.models.actor_critic import ActorCritic
from rlkit.models.agent import Agent
from rlkit.models.flat import FlatParameters, aligned
from rlkit.models.layers import Dense


def scratch(size: int) -> np.ndarray:
    """Zeros that start on a cache line, as torch's allocations do and NumPy's may not."""
    return torch.zeros(size).numpy()


class CompiledNetwork:
    """`net` shares the weights of a model on the CPU, and holds a copy of one on a GPU."""

    def __init__(self, model: Agent, flat: FlatParameters, activation: str) -> None:
        body = model.body
        assert isinstance(body, ActorCritic)
        self._model, self._flat = model, flat
        self._activation = activations.BY_NAME[activation]
        widest = max(
            layer.out_features for layer in model.modules() if isinstance(layer, nn.Linear)
        )
        # Narrow layers are fastest in tiles that BLAS multiplies without packing them first.
        # Wide ones are packed anyway, and that pays off over more rows.
        self.tile_size = 128 if widest <= 128 else 512
        self._layers: list[tuple[int, ...]] = []
        self._used = aligned(self.tile_size * model.filter.shift.numel())

        encoded = self._add_dense(body.trunk.encoder, 0)
        features = self._add_dense(body.post, encoded)
        policy_head = len(self._layers)
        self._add(body.policy_head, features, activations.NONE, body.value_trunk is None)
        if body.value_trunk is not None:
            encoded = self._add_dense(body.value_trunk.encoder, 0)
            features = self._add_dense(body.value_post, encoded)
        self._add(body.value_head, features, activations.NONE)

        self.net = Network(
            layers=np.array(self._layers, LAYER),
            policy_head=policy_head,
            log_std=-1 if body.log_std is None else flat.offsets[body.log_std],
            parameters=flat.data.cpu().numpy(),
            transposed=scratch(len(flat.data)),
            mask_size=model.filter.codec.mask_size,
            obs_shift=scratch(model.filter.shift.numel()),
            obs_scale=scratch(model.filter.shift.numel()),
            obs_limit=np.float32(model.filter.limit),
            activations=scratch(self._used),
            ones=torch.ones(self.tile_size).numpy(),
        )

    def refresh(self) -> None:
        """Catch up with changes that were made to the model from outside the kernels."""
        if self._flat.data.is_cuda:
            self.net.parameters[:] = self._flat.data.cpu().numpy()
        self.net.obs_shift[:] = self._model.filter.shift.cpu().numpy()
        self.net.obs_scale[:] = self._model.filter.scale.cpu().numpy()
        transpose_weights(self.net, self.net.layers)

    def _add_dense(self, dense: nn.Module | None, source: int) -> int:
        assert isinstance(dense, Dense)
        for layer in dense.layers:
            assert isinstance(layer, nn.Linear)
            source = self._add(layer, source, self._activation)
        return source

    def _add(self, layer: nn.Linear, source: int, activation: int, shared: bool = False) -> int:
        output = self._used
        self._used += aligned(self.tile_size * layer.out_features)
        weight, bias = self._flat.offsets[layer.weight], self._flat.offsets[layer.bias]
        fan_out, fan_in = layer.weight.shape
        self._layers.append((fan_in, fan_out, activation, weight, bias, source, output, shared))
        return output
