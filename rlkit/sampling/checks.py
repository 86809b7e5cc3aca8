"""Finds unusable env output before it reaches a model or a normaliser, in arrays or tensors."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from rlkit.envs.spaces.observations import ObservationCodec
from rlkit.envs.vector.port import BadStepError
from rlkit.models.arrays import Array
from rlkit.models.feature_names import FeatureNames

LARGEST_REWARD = float(np.finfo(np.float32).max)


def floats_of(obs: Array, codec: ObservationCodec) -> Array:
    """Return [rows, floats]: the masks and the float parts of stored rows."""
    flat = obs.reshape(len(obs), math.prod(obs.shape[1:]))
    if not codec.is_mixed:
        return flat[:, :0] if codec.bytes else flat
    dtype: Any = codec.float_dtype
    return flat[:, : codec.float_bytes].view(
        getattr(torch, dtype.name) if torch.is_tensor(obs) else dtype
    )


def not_finite(obs: Array, codec: ObservationCodec) -> Array:
    floats = floats_of(obs, codec)
    if not floats.shape[1]:
        return obs.reshape(len(obs), -1)[:, 0] < 0  # which no byte is
    return ~(abs(floats) < math.inf).all(1)


def not_usable(rewards: Array) -> Array:
    return ~(abs(rewards) <= LARGEST_REWARD)


def dead_ends(obs: Array, codec: ObservationCodec) -> Array:
    """Return the rows whose masks leave some choice without a legal action."""
    is_legal = floats_of(obs, codec) != 0
    first, *others = (
        is_legal[:, start:end].any(1)
        for start, end in pairwise([0, *accumulate(codec.mask_groups)])
    )
    for has_an_option in others:
        first = first & has_an_option
    return ~first


def check_rewards(lanes: np.ndarray, rewards: np.ndarray, what: str = "the reward") -> None:
    for row in not_usable(rewards).nonzero()[0]:
        raise BadStepError(int(lanes[row]), f"{what} is {rewards[row]}")


def check_observations(lanes: np.ndarray, obs: np.ndarray, codec: ObservationCodec) -> None:
    floats = floats_of(obs, codec)
    for row, feature in np.argwhere(~np.isfinite(floats)):
        value = floats[row, feature]
        may_overflow = floats.dtype == np.float32 and any(
            p.is_wider_than_float32 for p in codec.parts
        )
        if may_overflow and np.isinf(value):
            value = f"a number outside float32's range of ±{LARGEST_REWARD:.2g}"
        name = FeatureNames(codec).of_column(obs[row], feature)
        raise BadStepError(int(lanes[row]), f"the observation holds {value}, in {name}")


def check_masks(lanes: np.ndarray, obs: np.ndarray, codec: ObservationCodec) -> None:
    if codec.has_masks and (row := codec.first_dead_end(obs)) is not None:
        raise BadStepError(int(lanes[row]), "the action mask leaves no legal action")
