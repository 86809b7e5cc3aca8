"""The arithmetic of the codecs in `envs.spaces`, in torch: for tensor envs, and for export."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.actions import ActionCodec, Choices, Continuous
from rlkit.envs.spaces.nested import at, spell_path
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.spaces.parts import Part
from rlkit.errors import TrainingError


def pieces_of(part: Part, given: Tensor) -> list[Tensor]:
    """Return a leaf's features, [rows, any]: its values, or one one-hot for each choice."""
    flat = given.unsqueeze(-1).flatten(1)
    if not part.is_one_hot:
        return [flat]
    ranges = zip(*(each.tolist() for each in part.categories), strict=True)
    return [
        flat[:, index, None] == torch.arange(start, start + count, device=flat.device)
        for index, (start, count) in enumerate(ranges)
    ]


def features_of(part: Part, given: Tensor) -> Tensor:
    return torch.cat([x if x.is_floating_point() else x.float() for x in pieces_of(part, given)], 1)


def action_features(codec: ActionCodec, action: Tensor) -> Tensor:
    """Return samples as [rows, features]: choices one-hot, then values, clipped if bounded."""
    flat = action.reshape(len(action), -1)
    pieces = [
        (flat[:, index, None] == torch.arange(count, device=flat.device)).float()
        for index, count in enumerate(codec.choices)
    ]
    for _, part in codec.leaves:
        if isinstance(part, Continuous):
            values = flat[:, codec.spans[part]]
            pieces.append(values.clamp(-1, 1) if part.is_bounded else values)
    return torch.cat(pieces, 1)


def input_dtype(part: Part, of_floats: Any) -> Any:
    if part.is_one_hot:
        return np.int64
    return part.space.dtype if part.is_bytes else of_floats


class ActionDecoder:
    """Turns a leaf's columns of a model's samples into the env's actions."""

    def __init__(
        self, part: Choices | Continuous, device: Any = "cpu", dtype: Any = np.float32
    ) -> None:
        """In float64 it gives the very numbers that `ActionCodec.decode` does."""
        self._part, self._shape = part, part.space.shape
        if isinstance(part, Choices):
            self._start = torch.tensor(part.start.tolist(), device=device)
        else:
            bounds = part.centre, part.radius, part.low, part.high
            self._bounds = [torch.tensor(x.astype(dtype), device=device) for x in bounds]

    def __call__(self, samples: Tensor) -> Tensor:
        part = self._part
        if isinstance(part, Choices):
            values = samples.long() + self._start
        else:
            centre, radius, low, high = self._bounds
            values = centre + radius * samples
            values = (values.round() if part.is_integer else values).maximum(low).minimum(high)
        return values.unflatten(1, self._shape) if self._shape else values[:, 0]


class ActionWriter:
    """Writes a model's samples into a tree of arrays or tensors, as the env's actions."""

    def __init__(self, codec: ActionCodec, device: Any = "cpu", dtype: Any = np.float64) -> None:
        self._codec = codec
        self._parts = [
            (path, codec.spans[part], ActionDecoder(part, device, dtype))
            for path, part in codec.leaves
        ]

    def write(self, samples: Any, actions: Any) -> None:
        if isinstance(samples, Tensor):
            for path, span, decode in self._parts:
                at(actions, path)[:] = decode(samples.reshape(len(samples), -1)[:, span])
            return
        decoded = self._codec.decode(samples)
        for path, *_ in self._parts:
            at(actions, path)[:] = at(decoded, path)


class TensorCodecs:
    """Encodes the observations of all copies at once, on their device."""

    def __init__(self, env: EnvInfo, copies: int, device: torch.device) -> None:
        self._codec, self._copies, self._device = env.observations, copies, device

    def encode(self, observations: Any, mask: Any) -> Tensor:
        """Return observations in their stored form, which may share the env's memory."""
        float_type = getattr(torch, self._codec.float_dtype.name)
        codec, floats, as_bytes = self._codec, list[Tensor](), list[Tensor]()
        if codec.mask_size:
            mask = observations[MASK_KEY] if codec.has_mask_key else mask
            if isinstance(mask, tuple | list) and all(map(torch.is_tensor, mask)):
                mask = torch.cat(list(mask), -1)  # one for each choice
            legal = self._checked(mask, (codec.mask_size,), "action mask") != 0
            floats.append(legal.to(float_type))
        for path, part in codec.leaves:
            what = f"observation{spell_path(path)}"
            given = self._checked(at(observations, path), part.space.shape, what)
            if part.is_bytes and given.is_floating_point():  # its values cannot be read in time
                raise TrainingError(
                    f"The env's {what} is {given.dtype}, and its space says {part.space.dtype}. "
                    "Make them the same."
                )
            (as_bytes if part.is_bytes else floats).append(
                _checked_features(part, given).to(torch.uint8 if part.is_bytes else float_type)
            )
        parts = floats or as_bytes
        if codec.is_mixed:
            parts = [torch.cat(floats, 1).view(torch.uint8), *as_bytes]
        flat = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        flat = pad(flat, (0, codec.shape[0] - flat.shape[1])) if codec.is_mixed else flat
        return flat.reshape(self._copies, *codec.shape)

    def _checked(self, given: Any, shape: tuple[int, ...], what: str) -> Tensor:
        wanted = [self._copies, *shape]
        if not (torch.is_tensor(given) and list(given.shape) == wanted):
            got = list(given.shape) if torch.is_tensor(given) else type(given).__name__
            raise TrainingError(f"The tensor env's {what} is {got}, and not a tensor {wanted}.")
        return given.to(self._device)


def _checked_features(part: Part, given: Tensor) -> Tensor:
    one_hots = pieces_of(part, given)
    if not part.is_one_hot:
        return one_hots[0]
    # A category outside the space must stop the run, as it does on the host.
    return torch.cat([each / each.any(1, keepdim=True) for each in one_hots], 1)
