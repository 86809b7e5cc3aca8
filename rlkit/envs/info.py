"""What the plan and the model need to know about an env."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym

from rlkit.envs.spaces import ActionCodec, ObservationCodec, action_codec


@dataclass(frozen=True)
class EnvInfo:
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    horizon: int | None = None
    """The longest that an episode can be, if known."""
    has_batched_version: bool = False

    @cached_property
    def observations(self) -> ObservationCodec:
        return ObservationCodec(self.observation_space)

    @cached_property
    def actions(self) -> ActionCodec:
        return action_codec(self.action_space)
