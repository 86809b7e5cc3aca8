"""The networks of algorithms that learn from replay."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.config.schema import ModelConfig
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.kernels.sac import LOG_STD_RANGE
from rlkit.models.body import Body
from rlkit.models.encoders import Encoders, frame_views
from rlkit.models.exploration import EpsilonGreedy, Noisy, Squashed
from rlkit.models.layers import Dense


class _Headed(Body):
    """An encoder, the layers after it, and one head."""

    columns: tuple[str, ...] = ()
    exploration: Tensor

    def __init__(self, encoders: Encoders, config: ModelConfig, outputs: int, gain: float) -> None:
        super().__init__()
        self.views = frame_views(config)
        encoders = encoders.reading(config.policy_inputs)
        self._feed, (self.encoder, width) = encoders.feed, encoders.make()
        after = Dense(width, config.post_fcnet_hiddens, config.fcnet_activation, config.layer_norm)
        self.head = after.with_head(outputs, gain)
        self.register_buffer("exploration", torch.ones(()))

    def forward(
        self, inputs: Mapping[str, Any], age: Tensor, state: Tensor | None
    ) -> tuple[Tensor, None, None]:
        return self._parameters_from(self.head(self._feed(self.encoder, inputs, None))), None, None

    def _parameters_from(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError


class QValues(_Headed):
    """With `dueling`, Q = V + A - mean(A) (arXiv:1511.06581)."""

    columns = ("value",)
    distribution = EpsilonGreedy
    values_its_actions = True

    def __init__(
        self, encoders: Encoders, actions: ActionCodec, config: ModelConfig, dueling: bool
    ) -> None:
        super().__init__(encoders, config, actions.choices[0] + dueling, gain=1.0)
        self.dueling = dueling

    def value_from(self, params: Tensor) -> Tensor:
        return params[:, :-1].amax(1)

    def _parameters_from(self, outputs: Tensor) -> Tensor:
        if self.dueling:
            advantages, value = outputs.split([outputs.shape[1] - 1, 1], 1)
            outputs = advantages + (value - advantages.mean(1, keepdim=True))
        return torch.cat([outputs, self.exploration.expand(outputs.shape[0], 1)], 1)


class SquashedActor(_Headed):
    distribution = Squashed

    def __init__(self, encoders: Encoders, actions: ActionCodec, config: ModelConfig) -> None:
        super().__init__(encoders, config, 2 * actions.continuous, gain=0.01)

    def _parameters_from(self, outputs: Tensor) -> Tensor:
        mean, log_std = outputs.chunk(2, 1)
        return torch.cat([mean, log_std.clamp(*LOG_STD_RANGE)], 1)


class DeterministicActor(_Headed):
    distribution = Noisy

    def __init__(self, encoders: Encoders, actions: ActionCodec, config: ModelConfig) -> None:
        super().__init__(encoders, config, actions.continuous, gain=0.01)

    def _parameters_from(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, self.exploration.log().expand_as(outputs)], 1)


class Critic(nn.Module):
    """`(inputs, action) -> value [rows]`, on an encoder of its own."""

    def __init__(self, encoders: Encoders, actions: ActionCodec, config: ModelConfig) -> None:
        super().__init__()
        encoders = encoders.reading(config.value_inputs)
        self._feed, (self.encoder, width) = encoders.feed, encoders.make(joined=actions.width)
        after = Dense(width, config.post_fcnet_hiddens, config.fcnet_activation, config.layer_norm)
        self.head = after.with_head(1, gain=1.0)

    def forward(self, inputs: Mapping[str, Any], action: Tensor) -> Tensor:
        action = action.float().view(len(action), -1)
        return self.head(self._feed(self.encoder, inputs, action)).squeeze(1)


class Ensemble(nn.ModuleList):
    """Critics side by side: `(inputs, action) -> value [critics, rows]`."""

    def forward(self, inputs: Mapping[str, Any], action: Tensor) -> Tensor:
        return torch.stack([critic(inputs, action) for critic in self])
