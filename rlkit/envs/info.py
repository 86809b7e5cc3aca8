"""Descriptions of an env and its policies, for the plan and the models."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gymnasium import Space, spaces

from rlkit.config.schema import MOST_ITEMS
from rlkit.envs.reports import column_of
from rlkit.envs.spaces.actions import ActionCodec
from rlkit.envs.spaces.chain import ActionChain
from rlkit.envs.spaces.observations import MASK_KEY, ObservationCodec
from rlkit.envs.spaces.options import SpaceOptions
from rlkit.errors import ConfigError

SOLE_POLICY = "default"

Caution = tuple[str, Any, str]
"""A key, its value, and a consequence that is easy to miss."""


@dataclass(frozen=True)
class Traits:
    """How an env is stepped, and what it can do. No model or checkpoint depends on these."""

    has_batched_version: bool = False
    is_asynchronous: bool = False
    is_native: bool = False
    """Whether it is a `NativeEnv`."""
    has_fixed_copies: bool = True
    capturable: bool = False
    """Whether a tensor env says that its step can be captured as a CUDA graph."""
    one_per_process: bool = False
    """Whether no second one may be made, so that evaluation has to borrow the training env."""
    can_reset: bool = True
    gives_final_obs: bool = True
    """False for a simulator whose protocol has no observation after a time-out."""
    has_one_info: bool = False
    """Whether its agents all get the same info, as those of a Gymnasium env do."""
    has_joined_state: bool = False
    """Whether its global state is the agents' observations, because it has no `state()`."""
    expects_no_mask: bool = False
    """Whether one in an info would be a surprise, and not something that the user turned down."""
    cautions: tuple[Caution, ...] = ()


@dataclass(frozen=True)
class EnvInfo:
    """An env as one policy sees it: what it gives and takes, and how that is to be stored."""

    observation_space: Space[Any]
    action_space: Space[Any]
    horizon: int | None = None
    """The longest that an episode can be, if known."""
    has_mask_method: bool = False
    """Whether the action mask comes from `env.action_masks()`, or an info."""
    takes_turns: bool = False
    cast: "Cast | None" = None
    """For several agents. The spaces above then describe all of them, packed together."""
    traits: Traits = field(default_factory=Traits)

    # The rest is what the learner wants of it.
    options: SpaceOptions = field(default_factory=SpaceOptions)
    info_keys: tuple[str, ...] = ()
    state_size: int = 0
    """Of the global state that is stored with each observation."""
    flat_boards: bool = False
    """Whether a small array with three axes is plain features, and not an image."""
    is_float64: bool = False
    """Whether observations are stored in double precision, until they are normalised."""
    keeps_terminal_obs: bool = False
    """Whether somebody wants the observation after a termination, which no value needs."""

    @property
    def team(self) -> tuple["PolicySpec", ...]:
        return self.cast.policies if self.cast else ()

    @cached_property
    def policies(self) -> tuple["PolicySpec", ...]:
        return self.team if self.cast else (PolicySpec(SOLE_POLICY, (), self),)

    @property
    def trained_policies(self) -> list["PolicySpec"]:
        return [spec for spec in self.policies if not spec.frozen]

    @cached_property
    def info_columns(self) -> tuple[str, ...]:
        return tuple(map(column_of, self.info_keys))

    @cached_property
    def actions(self) -> ActionCodec:
        return ActionCodec(self.action_space)

    @cached_property
    def chain(self) -> ActionChain | None:
        """None if the action's parts are independent, and all have a fixed number of options."""
        has_nested_mask = isinstance(self._mask_space, spaces.Dict | spaces.Tuple)
        if self.options.points_at or self.options.action_order or has_nested_mask:
            return ActionChain(self.action_space, self.actions, self.options)
        return None

    def of_any_size(self) -> "EnvInfo":
        """Return it without the limits that its spaces and `env.max_items` set on collections."""
        if not self.observations.is_ragged:
            return self
        return replace(self, options=replace(self.options, max_items=MOST_ITEMS, is_bounded=False))

    @property
    def has_masks(self) -> bool:
        return self.has_mask_method or self._mask_space is not None

    @property
    def has_separate_masks(self) -> bool:
        """Whether masks have to be asked for, since they are no part of the observation."""
        return self.has_mask_method and not self.observations.has_mask_key

    @cached_property
    def observations(self) -> ObservationCodec:
        if self.has_masks and not self.actions.choices:
            raise ConfigError(
                f"env.id: the env has an action mask, but {self.action_space} actions."
            )
        return ObservationCodec(
            self.observation_space,
            self.actions.choices if self.has_masks and not self.chain else (),
            self.state_size,
            self.flat_boards,
            self.is_float64,
            self.options,
            self.chain,
        )

    @property
    def _mask_space(self) -> Space[Any] | None:
        space = self.observation_space
        return space.spaces.get(MASK_KEY) if isinstance(space, spaces.Dict) else None


def require_playable(env: EnvInfo) -> None:
    if env.traits.is_asynchronous:
        raise ConfigError(
            "An evaluation needs an env that rlkit can reset, and this one runs its own episodes. "
            "Name another in evaluation.env, or let it play against command=serve."
        )


@dataclass(frozen=True)
class PolicySpec:
    """A policy's place in an env. Its lanes are these agents in each env copy, copy by copy."""

    name: str
    agents: tuple[Any, ...]
    env: EnvInfo
    """The env as one of those agents meets it."""
    frozen: bool = False
    checkpoint: str | None = None

    @property
    def seats(self) -> int:
        """Lanes in one env copy."""
        return len(self.agents) or 1


@dataclass(frozen=True)
class PlayerSpec:
    """A scripted player, which acts inside the env and has no lanes."""

    name: str
    agents: tuple[Any, ...]
    code: str
    key: str
    """The config key that names `code`."""


@dataclass(frozen=True)
class Cast:
    """Who plays the agents of a PettingZoo env."""

    agents: tuple[Any, ...]
    policies: tuple[PolicySpec, ...]
    players: tuple[PlayerSpec, ...] = ()
    rival: PolicySpec | None = None
    """In self-play, the lanes of the opponents that are drawn."""
    is_shuffled: bool = False
    """Whether the sides' `agents` are roles, which are dealt to the env's agents for each game."""

    @property
    def seated(self) -> tuple[PolicySpec, ...]:
        """All that have lanes."""
        return (*self.policies, self.rival) if self.rival else self.policies

    @property
    def sides(self) -> tuple[PolicySpec | PlayerSpec, ...]:
        return *self.seated, *self.players
