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
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.envs.spaces.chain import ActionChain
from rlkit.envs.spaces.collections import CollectionShape
from rlkit.envs.spaces.nested import Path, at, dotted, leaves, map_leaves
from rlkit.envs.spaces.options import LONE_OBSERVATION
from rlkit.envs.spaces.parts import LARGE_FILTERS, LARGE_IMAGE, Part
from rlkit.errors import ConfigError
from rlkit.models.body import PROBE_ROWS, check_shape
from rlkit.models.chain_heads import Candidates
from rlkit.models.feed import Feed
from rlkit.models.heads import ModelSpec
from rlkit.models.item_encoders import ITEM_ENCODERS, pooled
from rlkit.models.layers import Dense, orthogonal
from rlkit.models.memory import Memory
from rlkit.models.modes import in_eval_mode
from rlkit.models.obs_filter import blank_input
from rlkit.models.whole import Model

Filters = Sequence[Sequence[int]] | str

_PROBE_ITEMS = 2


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


class ByParts(Dense):
    """Convolves each image, pools each collection, and joins all parts on the way into an MLP.

    With collections it also returns each item's features, for an action that points at them.
    """

    def __init__(
        self,
        spec: ModelSpec,
        hiddens: Sequence[int] = (64, 64),
        activation: str = "tanh",
        filters: Filters = "auto",
        layer_norm: bool = False,
        config: ModelConfig = DEFAULTS.model,
    ) -> None:
        shapes = list(leaves(spec.observation_shape))
        readers, fan_in = nn.ModuleList(), 0
        for _, shape in shapes:
            if isinstance(shape, CollectionShape):
                readers.append(ITEM_ENCODERS[shape.kind](shape, config))
                fan_in += 2 * config.item_width + 1
            else:
                is_flat = config.encoder == "mlp"
                readers.append(nn.Flatten() if is_flat else _reader(shape, filters, config))
                fan_in += readers[-1](torch.zeros(1, *shape)).shape[1]
        super().__init__(fan_in, hiddens, activation, layer_norm)
        self.readers, self._paths = readers, [path for path, _ in shapes]

    def forward(self, obs: Any) -> Any:
        summaries, items = [], {}
        for path, read in zip(self._paths, self.readers, strict=True):
            features = read(part := at(obs, path))
            if not isinstance(part, Tensor):
                items[dotted(path, LONE_OBSERVATION)] = features
                features = pooled(features, part["mask"])
            summaries.append(features)
        features = super().forward(torch.cat(summaries, 1) if summaries[1:] else summaries[0])
        return (features, items) if items else features


class _Convolutions(nn.Sequential):
    stacks_channels_last = False

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == 5:
            input = (input.movedim(-1, 2) if self.stacks_channels_last else input).flatten(1, 2)
        # A GPU's tensor cores take channels last, and would transpose around every layer.
        layout = torch.channels_last if input.is_cuda else None
        return super().forward(input.contiguous(memory_format=layout) if layout else input)


def image_shape(shape: Sequence[int], model: ModelConfig) -> tuple[int, ...] | None:
    """Return [C, H, W] for an input that is convolved. A stack's frames count as channels."""
    if len(shape) == 3:
        return tuple(shape)
    if not (model.convolve_stacks and Part(None, tuple(shape), False).is_a_stack):
        return None
    channels, *sides = Part(None, tuple(shape[1:]), False).shape_as_input(model.image_channels)
    return shape[0] * channels, *sides


def fitted_filters(filters: Filters, shape: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the channels, kernel, stride and padding of each convolution over [C, H, W]."""
    side = min(shape[1:])
    if isinstance(filters, str):
        filters = LARGE_FILTERS if side >= LARGE_IMAGE else [(16, min(3, side), 1)]
    padded = [(*each, 0)[:4] for each in filters]
    for _, kernel, stride, padding in padded:
        side += 2 * padding
        if kernel > side:
            raise ConfigError(
                f"model.conv_filters: a kernel of {kernel} does not fit the {side} pixels that are "
                f"left of the image {shape}. Use smaller kernels or strides, or check "
                "model.image_channels."
            )
        side = (side - kernel) // stride + 1
    return padded


def _reader(shape: tuple[int, ...], filters: Filters, config: ModelConfig) -> nn.Module:
    if (image := image_shape(shape, config)) is None:
        return nn.Flatten()
    channels = image[0]
    layers: list[nn.Module] = []
    for outputs, kernel, stride, padding in fitted_filters(filters, image):
        layers += [orthogonal(nn.Conv2d(channels, outputs, kernel, stride, padding)), nn.ReLU()]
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
        return super().forward(torch.cat([split_output(self.encoder(both[0]))[0], both[1]], 1))


@dataclass(frozen=True)
class Encoders:
    """Makes as many of the config's encoder, and of its memory, as a model needs."""

    registered: Callable[[ModelSpec], Any]
    spec: ModelSpec
    config: ModelConfig
    who: str
    feed: Feed
    memory: Callable[[int], Memory] | None
    chain: ActionChain | None
    pointed: dict[str, Path]
    """By name, where each collection that the chain points at is in what an encoder gets."""

    @property
    def actions(self) -> ActionCodec:
        return self.feed.actions

    def reading(self, keys: tuple[str, ...] | None) -> "Encoders":
        """Return this factory, restricted to these keys of a Dict observation."""
        if keys is None:
            return self
        feed, spec = replace(self.feed, keys=keys), self.spec
        space = spaces.Dict(feed.select(spec.observation_space))
        shape = feed.select(spec.observation_shape)
        spec = replace(spec, observation_shape=shape, observation_space=space)
        return replace(self, spec=spec, feed=feed)

    def make(self, joined: int = 0) -> tuple[nn.Module, int]:
        """Return an encoder and its width.

        With `joined`, it takes [observation, a vector that long].
        """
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
        features = self._try_out(made, spec)[0]
        check_shape(self.who, "features", features, (PROBE_ROWS, None))
        return made, features.shape[1]

    def example_candidates(self, encoder: nn.Module) -> dict[str, Candidates]:
        """Return blank ones, from which the heads of pointers take their sizes."""
        _, items, blank = self._try_out(encoder, self.spec)
        for name, features in items.items():
            expected = PROBE_ROWS, _PROBE_ITEMS, None
            check_shape(self.who, f"features of the items of {name}", features, expected)
        return candidates_in(blank, items, self.pointed)

    def _try_out(self, encoder: nn.Module, spec: ModelSpec) -> tuple[Any, dict[str, Tensor], Any]:
        def zeros(shape: Any) -> Any:
            if isinstance(shape, CollectionShape):
                return blank_input(shape, PROBE_ROWS, _PROBE_ITEMS)
            return torch.zeros(PROBE_ROWS, *shape)

        blank = map_leaves(zeros, spec.observation_shape)
        with torch.no_grad(), in_eval_mode(encoder.modules()):
            return *split_output(encoder(blank)), blank


def split_output(output: Any) -> tuple[Any, dict[str, Tensor]]:
    """Return an encoder's features, and by collection those of its items, if it gave any."""
    has_items = isinstance(output, tuple) and len(output) == 2 and isinstance(output[1], dict)
    return output if has_items else (output, {})


def candidates_in(
    obs: Any, items: dict[str, Tensor], paths: dict[str, Path]
) -> dict[str, Candidates]:
    """Return the items at each of these paths, with what the encoder has made of them."""
    found = {}
    for name, path in paths.items():
        part = at(obs, path)
        observed = part["nodes" if "nodes" in part else "items"]
        own = items.get(name, items.get(dotted(path, LONE_OBSERVATION)))
        found[name] = Candidates(observed if own is None else torch.cat([observed, own], 2), part)
    return found
