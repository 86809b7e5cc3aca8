"""What the plan and the model need to know about an env."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gymnasium import Space, spaces

from rlkit.envs.actions import ActionCodec
from rlkit.envs.observations import MASK_KEY, ObservationCodec
from rlkit.errors import ConfigError


@dataclass(frozen=True)
class EnvInfo:
    observation_space: Space[Any]
    action_space: Space[Any]
    horizon: int | None = None
    """The longest that an episode can be, if known."""
    has_batched_version: bool = False
    has_mask_method: bool = False
    """Whether the action mask comes from `env.action_masks()`."""

    @cached_property
    def actions(self) -> ActionCodec:
        return ActionCodec(self.action_space)

    @cached_property
    def observations(self) -> ObservationCodec:
        space, choices = self.observation_space, self.actions.choices
        has_key = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        if not (has_key or self.has_mask_method):
            return ObservationCodec(space)
        if not choices:
            raise ConfigError(
                f"env.id: the env has an action mask, but {self.action_space} actions."
            )
        return ObservationCodec(space, choices)
