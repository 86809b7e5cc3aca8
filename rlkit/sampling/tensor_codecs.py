"""Checks a tensor env's observations, and packs them as the tape stores them."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import at, spell_path
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.spaces.parts import Part
from rlkit.errors import TrainingError
from rlkit.models.codecs import pieces_of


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
                _features(part, given).to(torch.uint8 if part.is_bytes else float_type)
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


def _features(part: Part, given: Tensor) -> Tensor:
    one_hots = pieces_of(part, given)
    if not part.is_one_hot:
        return one_hots[0]
    # A category outside the space must stop the run, as it does on the host.
    return torch.cat([each / each.any(1, keepdim=True) for each in one_hots], 1)
