"""Those changes as a user of rlkit would bring them."""

from typing import Any

import torch
from torch import Tensor, distributions, nn

import rlkit
from benchmarks.towers import normed_layers, penalty
from rlkit.algorithms.ppo import PPO
from rlkit.algorithms.sac import SAC
from rlkit.models.memory import GRU_SIZE


class Tower(nn.Sequential):
    def __init__(self, spec: Any) -> None:
        super().__init__(*normed_layers(*spec.observation_shape))


class Penalty:
    @rlkit.hookimpl
    def loss(self, distribution: rlkit.Distribution, value: Tensor) -> Tensor:
        return penalty(distribution.params, value)


class Plain(nn.Sequential):
    """The built-in encoder's layers."""

    def __init__(self, spec: Any) -> None:
        super().__init__(
            nn.Linear(spec.observation_shape[0], 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
        )


class Unusual(nn.Sequential):
    """As wide, from layers that fewer people use."""

    def __init__(self, spec: Any) -> None:
        first = nn.Linear(spec.observation_shape[0], 64), nn.GroupNorm(4, 64), nn.Mish()
        super().__init__(*first, nn.Linear(64, 64), nn.RMSNorm(64), nn.Hardswish())


class Divergence:
    """A loss from `torch.distributions`, which validates its arguments."""

    @rlkit.hookimpl
    def loss(self, distribution: rlkit.Distribution) -> Tensor:
        policy = distributions.Categorical(logits=distribution.params)
        uniform = distributions.Categorical(logits=torch.zeros_like(distribution.params))
        return 1e-3 * distributions.kl_divergence(policy, uniform)


class TorchGRU(rlkit.Memory):
    def __init__(self, features: int, config: Any) -> None:
        super().__init__()
        self.width = self.state_width = GRU_SIZE
        self.layer = nn.GRU(features, self.width)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, state = self.layer(features[None], state[None])
        return output[0], state[0]


class TorchLSTM(rlkit.Memory):
    """Called a step at a time, as in CleanRL, so that an episode's start can reset it."""

    def __init__(self, features: int, config: Any) -> None:
        super().__init__()
        self.width, self.state_width = 64, 128
        self.layer = nn.LSTM(features, self.width)

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, states = self.layer(features[None], state[None].chunk(2, -1))
        return output[0], torch.cat(states, -1)[0]


class TorchTransformer(rlkit.Memory):
    """One layer over the window of the built-in attention, with its widths."""

    def __init__(self, features: int, config: Any) -> None:
        super().__init__()
        self.width = self.state_width = config.attention_dim
        self.window = config.attention_memory_training
        self.state_shift = range(-self.window, 0)
        self.embed = nn.Linear(features, self.width)
        sizes = self.width, config.attention_num_heads, config.attention_position_wise_mlp_dim
        layer = nn.TransformerEncoderLayer(*sizes, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.heads = config.attention_num_heads

    def forward(self, features: Tensor, age: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x = self.embed(features)
        steps = torch.arange(self.window + len(x))
        reach = nn.functional.pad(age.T.clamp(max=self.window), (self.window, 0))
        distance = steps[:, None] - steps
        hidden = ((distance < 0) | (distance > reach[..., None])).repeat_interleave(self.heads, 0)
        output = self.encoder(torch.cat([state, x.transpose(0, 1)], 1), hidden, is_causal=False)
        return output[:, self.window :].transpose(0, 1), x.detach()


class OwnPPO(PPO):
    """As any algorithm of a user's, it is a class that rlkit does not know."""


class OwnSAC(SAC):
    """The same for SAC."""
