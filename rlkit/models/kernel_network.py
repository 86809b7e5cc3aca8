"""The built-in models as the tables and arrays that kernels take."""

from typing import Any

import numpy as np
import torch
from torch import nn

from rlkit.kernels import activations
from rlkit.kernels.mlp import LAYER, Network, transpose_weights
from rlkit.kernels.unroll import JOIN, LSTM_SCRATCH, RECURRENCE
from rlkit.models.actor_critic import ActorCritic
from rlkit.models.flat import FlatParameters, aligned
from rlkit.models.kernel_inputs import KernelInputs
from rlkit.models.lstm import LSTM
from rlkit.models.network import PolicyNetwork
from rlkit.models.trunk import Trunk


def scratch(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, as torch's allocations do and NumPy's may not."""
    return torch.zeros(shape).numpy()


class _Table:
    """Lays out layers and their activations. Each `add` takes and returns an offset into those."""

    def __init__(self, flat: FlatParameters, tile_size: int, features: int) -> None:
        self._flat, self._tile_size = flat, tile_size
        self.layers: list[tuple[int, ...]] = []
        self._used, self._state_width = aligned(tile_size * features), 0

    def add(
        self, layer: Any, source: int, kind: int = activations.NONE, shared: bool = False
    ) -> int:
        fan_out, fan_in = layer.weight.shape
        weight, state = self._flat.offsets[layer.weight], self._state_width
        if kind == RECURRENCE:  # which has no bias, and keeps more than its output
            bias, end, width = -1, weight + fan_in * fan_out, LSTM_SCRATCH * fan_in
            self._state_width += 2 * fan_in
        else:
            bias, width = self._flat.offsets[layer.bias], fan_out
            end = bias + fan_out
        output = self.reserve(width)
        kept = self.reserve(width) if kind == activations.SILU else output
        self.layers.append(
            (fan_in, fan_out, kind, weight, bias, end, source, output, kept, shared, state)
        )
        return output

    def add_join(self, source: int, fan_in: int, fan_out: int) -> int:
        output = self.reserve(fan_out)
        self.layers.append((fan_in, fan_out, JOIN, 0, -1, 0, source, output, output, False, 0))
        return output

    def reserve(self, width: int) -> int:
        start, self._used = self._used, self._used + aligned(self._tile_size * width)
        return start

    def add_dense(self, dense: Any, source: int, shared: bool = False) -> int:
        for index, (layer, kind) in enumerate(zip(dense.layers, dense.kinds, strict=True)):
            source = self.add(layer, source, kind, shared and index == 0)
        return source

    def add_trunk(self, trunk: Trunk) -> int:
        features = self.add_dense(trunk.encoder, 0)
        if not isinstance(trunk.memory, LSTM):
            return features
        if trunk.past_width:
            joined = trunk.memory.input.in_features
            features = self.add_join(features, joined - trunk.past_width, joined)
        return self.add(trunk.memory.recurrent, self.add(trunk.memory.input, features), RECURRENCE)

    def network(self, inputs: KernelInputs, transposed: bool, **heads: int) -> Network:
        """On the CPU it shares the model's weights, and otherwise has a copy."""
        return Network(
            layers=np.array(self.layers, LAYER),
            policy_head=heads.get("policy_head", -1),
            log_std=heads.get("log_std", -1),
            parameters=self._flat.data.cpu().numpy(),
            transposed=scratch(len(self._flat.data) * transposed),
            mask_size=inputs.mask_size,
            obs_shift=inputs.shift,
            obs_scale=inputs.scale,
            obs_limit=inputs.limit,
            activations=scratch(self._used),
            ones=torch.ones(self._tile_size).numpy(),
            tile=np.arange(self._tile_size),
            keep=scratch(self._tile_size),
            states=scratch(self._tile_size, self._state_width),
        )


def kernel_stack(module: Any, flat: FlatParameters, inputs: KernelInputs, rows: int) -> Network:
    """For an `encoder` and a `head` on the CPU. Their weights change too often to be transposed."""
    first = next(layer for layer in module.modules() if isinstance(layer, nn.Linear))
    table = _Table(flat, rows, first.in_features)
    table.add_dense(module.head, table.add_dense(module.encoder, 0))
    return table.network(inputs, transposed=False)


def kernel_heads(model: PolicyNetwork, rows: int) -> Network:
    """The last layer of each tower of an actor-critic on the CPU, with room for its input."""
    body, flat, table = model.body, model.flat, _Table(model.flat, rows, features=1)
    assert isinstance(body, ActorCritic)
    for head in (body.policy_head, body.value_head):
        table.add(head, table.reserve(head.in_features))
    log_std = -1 if body.log_std is None else flat.offsets[body.log_std]
    return table.network(KernelInputs(model), False, policy_head=0, log_std=log_std)


class KernelNetwork:
    """An actor-critic, whose tile has room for at least a chunk, or a minibatch."""

    def __init__(self, model: PolicyNetwork, least_rows: int = 1) -> None:
        body, flat = model.body, model.flat
        assert isinstance(body, ActorCritic)
        self._flat, self.inputs = flat, KernelInputs(model)
        widest = max(m.out_features for m in model.modules() if isinstance(m, nn.Linear))
        # Narrow layers are fastest in tiles that BLAS multiplies without packing them first.
        # Wide ones are packed anyway, and that pays off over more rows.
        tile_size = max(least_rows, 128 if widest <= 128 else 512)
        table = _Table(flat, tile_size, len(self.inputs.shift) + body.trunk.past_width)
        encoded = table.add_trunk(body.trunk)
        shares_trunk, shares_all = body.value_trunk is None, body.value_post is None
        features = table.add_dense(body.post, encoded, shares_trunk and not shares_all)
        policy_head = len(table.layers)
        table.add(
            body.policy_head, features, shared=shares_all or (shares_trunk and features == encoded)
        )
        if body.value_post is not None:
            encoded = encoded if body.value_trunk is None else table.add_trunk(body.value_trunk)
            features = table.add_dense(body.value_post, encoded)
        table.add(body.value_head, features)
        log_std = -1 if body.log_std is None else flat.offsets[body.log_std]
        self.net = table.network(self.inputs, True, policy_head=policy_head, log_std=log_std)

    def refresh(self) -> None:
        """Catch up with changes that were made to the model from outside the kernels."""
        if self._flat.data.is_cuda:
            self.net.parameters[:] = self._flat.data.cpu().numpy()
        self.inputs.refresh()
        transpose_weights(self.net, self.net.layers)
