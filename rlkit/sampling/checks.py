"""Stops unusable env output before it reaches a model or a normaliser.

These run at every step, so each first looks at a sum of squares, which is one quick call.
"""

import math

import numpy as np

from rlkit.envs.spaces.observations import ObservationCodec
from rlkit.envs.vector.base import BadStepError
from rlkit.models.feature_names import FeatureNames

_LARGEST_REWARD = float(np.finfo(np.float32).max)


def check_rewards(lanes: np.ndarray, rewards: np.ndarray) -> None:
    if np.vdot(rewards, rewards) <= _LARGEST_REWARD:
        return
    usable = np.abs(rewards) <= _LARGEST_REWARD
    if not usable.all():
        index = usable.argmin()
        raise BadStepError(int(lanes[index]), f"the reward is {rewards[index]}")


def check_observations(lanes: np.ndarray, obs: np.ndarray, codec: ObservationCodec) -> None:
    floats = codec.float_region(obs) if codec.bytes else obs
    if not math.isfinite(np.vdot(floats, floats)) and not np.isfinite(floats).all():
        floats = floats.reshape(len(floats), -1)
        row, feature = np.argwhere(~np.isfinite(floats))[0]
        value = floats[row, feature]
        may_overflow = floats.dtype == np.float32 and any(
            p.is_wider_than_float32 for p in codec.parts
        )
        if may_overflow and np.isinf(value):
            value = f"a number outside float32's range of ±{_LARGEST_REWARD:.2g}"
        name = FeatureNames(codec).of_column(obs[row], feature)
        raise BadStepError(int(lanes[row]), f"the observation holds {value}, in {name}")


def check_masks(lanes: np.ndarray, obs: np.ndarray, codec: ObservationCodec) -> None:
    if (row := codec.first_dead_end(obs)) is not None:
        raise BadStepError(int(lanes[row]), "the action mask leaves no legal action")
