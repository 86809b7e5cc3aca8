"""Each policy's part of a packed env's record, and who sits where in one game."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.info import Cast, PolicySpec
from rlkit.envs.multi_agent.players import Player
from rlkit.envs.spaces.observations import ALL_LEGAL, MASK_KEY
from rlkit.envs.spaces.writer import row_writer
from rlkit.errors import TrainingError


class Table:
    """It has each field of the record as an attribute, with an entry for each seat."""

    reward: np.ndarray
    credit: np.ndarray
    success: np.ndarray
    reported: np.ndarray
    obs: np.ndarray
    final_obs: np.ndarray
    present: np.ndarray
    waits: np.ndarray
    away: np.ndarray
    closes: np.ndarray
    sat_out: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    def __init__(self, spec: PolicySpec, record: np.ndarray, actions: slice) -> None:
        """`actions` says where its seats' are among the packed ones."""
        vars(self).update({name: record[name][0] for name in record.dtype.names or ()})
        self.is_frozen, self._span, self._actions = spec.frozen, actions, spec.env.actions
        self._shape = spec.seats, *spec.env.actions.shape
        codec = spec.env.observations
        self._put, self._put_final = (row_writer(codec, x) for x in (self.obs, self.final_obs))
        self._state = self._final_state = None
        if codec.state is not None:
            regions = (codec.region(x, codec.state) for x in (self.obs, self.final_obs))
            self._state, self._final_state = regions

    def decode(self, packed: np.ndarray) -> Any:
        """Return an action for each seat."""
        samples = packed[self._span].reshape(self._shape)
        return self._actions.decode_each(samples.astype(self._actions.dtype))

    def show(self, seat: int, agent: Any, seen: Any, info: Any, state: Any, is_final: bool) -> None:
        mask = None if info is None else info.get(MASK_KEY)
        put = self._put_final if is_final else self._put
        try:
            put(seat, seen, ALL_LEGAL if mask is None else mask)
        except ValueError as error:
            raise TrainingError(f"For the agent {agent}, {error}.") from None
        if (region := self._final_state if is_final else self._state) is not None:
            region[seat] = state

    def clear_outcomes(self) -> None:
        self.reward[:] = self.credit[:] = 0
        self.terminated[:] = self.closes[:] = self.sat_out[:] = False

    def clear_presence(self) -> None:
        self.present[:] = self.waits[:] = self.away[:] = False


class Place(NamedTuple):
    table: Table
    seat: int


class Seating:
    """The assignment of an env's agents to seats. Its mappings are keyed by agent."""

    def __init__(self, cast: Cast, env: Any, tables: Sequence[Table] = ()) -> None:
        """Without the seated policies' tables, it has no `places`."""
        self._agents, self._is_shuffled = cast.agents, cast.is_shuffled
        self._sides = {role: i for i, side in enumerate(cast.sides) for role in side.agents}
        self._places = {
            role: Place(table, seat)
            for spec, table in zip(cast.seated, tables, strict=False)
            for seat, role in enumerate(spec.agents)
        }
        self._players = {
            role: Player(spec, env.action_space(cast.agents[0] if cast.is_shuffled else role))
            for spec in cast.players
            for role in spec.agents
        }
        self._seat(list(self._sides if cast.is_shuffled else cast.agents))

    def deal(self, rng: np.random.Generator) -> None:
        if self._is_shuffled:
            roles = list(self._sides)
            self._seat([roles[index] for index in rng.permutation(len(roles))])

    def _seat(self, roles: list[Any]) -> None:
        self.roles = dict(zip(self._agents, roles, strict=True))
        self.sides = [self._sides[role] for role in roles]
        self.places: dict[Any, Place] = self._by_agent(self._places)
        self.players: dict[Any, Player] = self._by_agent(self._players)
        self.untrained = {*self.players, *(a for a, x in self.places.items() if x.table.is_frozen)}

    def _by_agent(self, by_role: dict[Any, Any]) -> dict[Any, Any]:
        return {agent: by_role[role] for agent, role in self.roles.items() if role in by_role}
