"""Encoders: from an observation to one row of features."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlkit.config.keys import DEFAULTS
from rlkit.config.schema import ModelConfig
from rlkit.data.views import View
from rlkit.envs.spaces.nested import leaves, map_leaves
from rlkit.envs.spaces.observations import Part
from rlkit.errors import ConfigError
from rlkit.models.body import PROBE_ROWS, check_shape
from rlkit.models.feed import Feed
from rlkit.models.layers import Dense, orthogonal
from rlkit.models.modes import in_eval_mode
from rlkit.models.spec import ModelSpec
from rlkit.models.whole import Model
from rlkit.planning.network import Filters, fitted_filters, image_shape


class MLP(Dense):
    """Flattens every part of the observation into one vector."""

    def __init__(
        self,
        spec: ModelSpec,
        hiddens: Sequence[int] = (64, 64),
        activation: str = "tanh",
        layer_norm: bool = False,
    ) -> None:
        fan_in = sum(math.prod(shape) for _, shape in leaves(spec.observation_shape))
        super().__init__(fan_in, hiddens, activation, layer_norm)

    def forward(self, obs: Any) -> Tensor:
        if isinstance(obs, Tensor):
            return super().forward(obs.flatten(1))
        return super().forward(torch.cat([part.flatten(1) for _, part in leaves(obs)], 1))


class CNN(Dense):
    """Convolutions over each image, whose output joins the other parts on the way into an MLP."""

    def __init__(
        self,
        spec: ModelSpec,
        hiddens: Sequence[int] = (64, 64),
        activation: str = "tanh",
        filters: Filters = "auto",
        layer_norm: bool = False,
        config: ModelConfig = DEFAULTS.model,
    ) -> None:
        """`config` says how stacks of images are read."""
        shapes = [shape for _, shape in leaves(spec.observation_shape)]
        readers = [_reader(shape, filters, config) for shape in shapes]
        outputs = [read(torch.zeros(1, *s)) for read, s in zip(readers, shapes, strict=True)]
        fan_in = sum(output.shape[1] for output in outputs)
        super().__init__(fan_in, hiddens, activation, layer_norm)
        self.readers = nn.ModuleList(readers)

    def forward(self, obs: Any) -> Tensor:
        parts = [read(part) for read, (_, part) in zip(self.readers, leaves(obs), strict=True)]
        return super().forward(parts[0] if len(parts) == 1 else torch.cat(parts, 1))


class _Convolutions(nn.Sequential):
    stacks_channels_last = False

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == 5:
            input = (input.movedim(-1, 2) if self.stacks_channels_last else input).flatten(1, 2)
        # A GPU's tensor cores take channels last, and would transpose around every layer.
        layout = torch.channels_last if input.is_cuda else None
        return super().forward(input.contiguous(memory_format=layout) if layout else input)


def _reader(shape: tuple[int, ...], filters: Filters, config: ModelConfig) -> nn.Module:
    if (image := image_shape(shape, config)) is None:
        return nn.Flatten()
    channels = image[0]
    layers: list[nn.Module] = []
    for outputs, kernel, stride in fitted_filters(filters, image):
        layers += [orthogonal(nn.Conv2d(channels, outputs, kernel, stride)), nn.ReLU()]
        channels = outputs
    reader = _Convolutions(*layers, nn.Flatten())
    if len(shape) == 4:
        frame = Part(None, shape[1:], is_bytes=False)
        reader.stacks_channels_last = frame.has_channels_last(config.image_channels)
    return reader


class _Joined(Dense):
    """A custom encoder's features and one more vector, on their way into an MLP."""

    def __init__(self, encoder: nn.Module, fan_in: int, config: ModelConfig) -> None:
        super().__init__(fan_in, config.fcnet_hiddens, config.fcnet_activation, config.layer_norm)
        self.encoder = encoder

    def forward(self, both: Any) -> Tensor:
        return super().forward(torch.cat([self.encoder(both[0]), both[1]], 1))


@dataclass(frozen=True)
class Encoders:
    """Makes as many of the config's encoder as a model needs."""

    registered: Callable[[ModelSpec], Any]
    spec: ModelSpec
    config: ModelConfig
    who: str
    feed: Feed

    def reading(self, keys: tuple[str, ...] | None) -> "Encoders":
        """For only these keys of a Dict observation."""
        if keys is None:
            return self
        feed, spec = replace(self.feed, keys=keys), self.spec
        space = spaces.Dict(feed.select(spec.observation_space))
        shape = feed.select(spec.observation_shape)
        spec = replace(spec, observation_shape=shape, observation_space=space)
        return replace(self, spec=spec, feed=feed)

    def make(self, joined: int = 0) -> tuple[nn.Module, int]:
        """An encoder and its width. With `joined`, it takes [observation, a vector that long]."""
        shape = self.spec.observation_shape
        if joined and self.config.custom_model is not None:
            inner, width = self.make()
            encoder = _Joined(inner, width + joined, self.config)
            return encoder, encoder.width
        spec = replace(self.spec, observation_shape=[shape, (joined,)]) if joined else self.spec
        made = self.registered(spec)
        if isinstance(made, Model):
            raise ConfigError(f"{self.who} returns an rlkit.Model. Register the class itself.")
        if not isinstance(made, nn.Module):
            raise ConfigError(f"{self.who} made a {type(made).__name__}, not a torch.nn.Module.")
        blank = map_leaves(lambda part: torch.zeros(PROBE_ROWS, *part), spec.observation_shape)
        with torch.no_grad(), in_eval_mode(made.modules()):
            features = made(blank)
        check_shape(self.who, "features", features, (PROBE_ROWS, None))
        return made, features.shape[1]


def frame_views(config: ModelConfig) -> dict[str, View]:
    frames = config.frame_stack
    return {"frames": View("obs", range(1 - frames, 1))} if frames > 1 else {}
