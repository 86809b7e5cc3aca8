"""The config keys that change how a policy reads an env's spaces."""

from dataclasses import dataclass, field
from typing import Self

from rlkit.config.schema import Config, EnvConfig
from rlkit.envs.spaces.labels import Label

LONE_OBSERVATION, LONE_ACTION = "obs", "action"
"""What config keys call a space that is not a Dict or a Tuple."""


@dataclass(frozen=True)
class SpaceOptions:
    """The settings that decide how observations and actions are encoded."""

    max_items: int = EnvConfig().max_items
    points_at: dict[str, str] = field(default_factory=dict)
    """By part of the action, the part of the observation whose items it chooses among."""
    action_order: tuple[str, ...] | None = None
    read_keys: tuple[str, ...] | None = None
    """The keys of a Dict observation that the policy or its critic reads. None is all of them."""
    is_bounded: bool = True
    """Whether a pointer's own Discrete space limits how many items it can choose among."""
    labels: dict[str, list[Label]] = field(default_factory=dict)
    """For spaces that were made from logs: by `obs.COLUMN` or `action`, their categories."""

    @classmethod
    def of(cls, config: Config) -> Self:
        model, read_keys = config.model, None
        if model.policy_inputs and model.value_inputs:
            read_keys = tuple(sorted({*model.policy_inputs, *model.value_inputs}))
        points_at = model.points_at or {}
        points_at = {LONE_ACTION: points_at} if isinstance(points_at, str) else points_at
        return cls(config.env.max_items, points_at, model.action_order, read_keys)
