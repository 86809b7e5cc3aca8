"""Makes logs of a table that has a row for each step."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium import Space, spaces

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import as_tree, leaves, map_leaves
from rlkit.envs.spaces.observations import LARGE_VALUE, MASK_KEY
from rlkit.envs.spaces.options import SpaceOptions
from rlkit.envs.spaces.written import read_space
from rlkit.errors import ConfigError
from rlkit.logs.columns import Roles, Values
from rlkit.logs.logs import Logs, cut_into_pieces, require_room
from rlkit.logs.tables import Table, plain_name
from rlkit.messages import counted

MOST_DISCRETE_ACTIONS = 32
"""A lone action column of whole numbers is Discrete if they span no more than this."""


class _Episodes(NamedTuple):
    rows: np.ndarray | None
    """The table's rows, episode after episode. None is all of them in their order."""
    lengths: np.ndarray
    terminated: np.ndarray
    has_action: np.ndarray
    empty_rows: int


def read_tables(config: Config, env: EnvInfo | None, needs_box: bool, memory: int) -> Logs:
    """Read logs from tables, in the spaces of the `env` if there is one.

    Otherwise `needs_box` makes the actions continuous.
    """
    table = Table(config.data)
    roles = Roles.of(table, config.data)
    require_room(str(config.data.path), table.expected_rows, table.row_bytes(roles.used), memory)
    table.load(roles.used)
    episodes = _find_episodes(table, roles, config.env.horizon)
    values, has_action = Values(table, episodes.rows), episodes.has_action
    reader = _PartReader(values, table, config, dict(env.options.labels) if env else {})
    observation_space = env.observation_space if env else reader.observation_space(roles.obs)
    action_space = (
        env.action_space if env else reader.action_space(roles.action, has_action, needs_box)
    )
    is_float64 = env.is_float64 if env else False
    observed = reader.read("obs", observation_space, roles.obs, True, is_float64)
    if env is None:
        normalizes = config.env.normalize_obs or "env.normalize_obs" in config.unset
        if is_float64 := normalizes and reader.largest > LARGE_VALUE:
            observed = reader.read("obs", observation_space, roles.obs, True, is_float64)
    actions = reader.read("action", action_space, roles.action, has_action, is_float64=False)
    env = env or EnvInfo(
        observation_space,
        action_space,
        config.env.horizon,
        has_mask_method=bool(roles.mask),
        is_float64=is_float64,
        options=replace(SpaceOptions.of(config), labels=reader.labels),
    )
    propensity = None
    if roles.propensity is not None:
        propensity = values.numbers(roles.propensity, has_action)
        is_possible = (propensity > 0) & ((propensity <= 1) | bool(env.actions.continuous))
        values.require(roles.propensity, is_possible | ~has_action, "is not a probability")
    unused = [spelt for name, spelt in table.names.items() if name not in roles.used and name]
    left_out = {
        f"the columns {', '.join(unused)}": unused,
        counted(episodes.empty_rows, "empty row"): episodes.empty_rows,
        f"the excess of {counted(reader.clipped, 'action')} beyond the bounds": reader.clipped,
    }
    return Logs(
        env,
        _encode_observations(env, observed, values, roles, len(has_action)),
        env.actions.encode(actions),
        values.numbers(roles.reward, has_action).astype(np.float32),
        episodes.terminated,
        has_action,
        episodes.lengths,
        propensity,
        [text for text, is_so in left_out.items() if is_so],
        [table.names[name] for name in roles.obs],
        [table.names[name] for name in roles.action],
    )


def _find_episodes(table: Table, roles: Roles, horizon: int | None) -> _Episodes:
    """Group each file's rows by their episode ids, and split them at any ends."""
    count, values = int(table.ends[-1]), Values(table, None)
    is_blank = (
        values.raw(roles.reward).isna().to_numpy() & values.raw(roles.action[0]).isna().to_numpy()
    )
    is_empty = is_blank.copy()
    for name in roles.used if is_blank.any() else ():
        if is_empty.any():
            is_empty &= values.raw(name).isna().to_numpy()
    if is_empty.all():
        raise ConfigError(f"{table.files[0].path} has no rows below its header.")
    owner = np.arange(len(table.ends)).repeat(np.diff(table.ends, prepend=0))
    if roles.episode is not None:
        ids = pd.factorize(values.raw(roles.episode))[0]
        values.require(roles.episode, (ids >= 0) | is_empty, "is missing")
        owner = owner * (count + 1) + ids
    rows = np.flatnonzero(~is_empty)
    if roles.step is not None:
        rows = rows[_in_order_of_time(values, roles.step, is_empty)[rows].argsort(kind="stable")]
    rows = rows[owner[rows].argsort(kind="stable")]

    terminated = values.flags(roles.terminated, count)[rows]
    ended = terminated | values.flags(roles.truncated, count)[rows]
    is_new, is_blank = np.diff(owner[rows], prepend=-1) != 0, is_blank[rows]
    # A row with no action and no reward holds the final observation, if its episode ends there.
    follows_an_end = np.r_[False, ended[:-1]] & ~is_new
    is_final = is_blank & ~is_new & (follows_an_end | np.r_[is_new[1:], True])
    is_new |= (follows_an_end & ~is_final) | np.r_[False, is_final[:-1]]
    is_kept = ~(is_final & np.r_[False, terminated[:-1]])  # nothing is learned from that one
    rows, terminated, is_final, is_new = (x[is_kept] for x in (rows, terminated, is_final, is_new))
    flagged_late = np.flatnonzero(terminated & is_final)
    terminated[flagged_late], terminated[flagged_late - 1] = False, True
    lengths = np.diff(np.flatnonzero(is_new), append=len(rows))
    if horizon is not None and lengths.max() > horizon + 1:
        places, lengths = cut_into_pieces(lengths, horizon)
        is_repeated = np.r_[places[1:] == places[:-1], False]
        rows, terminated = rows[places], terminated[places] & ~is_repeated
        is_final = is_final[places] | is_repeated
    is_in_order = len(rows) == count and bool((np.diff(rows) == 1).all())
    return _Episodes(
        None if is_in_order else rows, lengths, terminated, ~is_final, int(is_empty.sum())
    )


def _in_order_of_time(values: Values, name: str, is_empty: np.ndarray) -> np.ndarray:
    if not values.holds_text(name) and values.raw(name).dtype.kind != "M":
        return values.numbers(name, ~is_empty)
    times = pd.to_datetime(values.raw(name), format="ISO8601", errors="coerce", utc=True)
    values.require(name, times.notna().to_numpy() | is_empty, "is no number, and no ISO 8601 time")
    return times.dt.tz_localize(None).to_numpy()


class _PartReader:
    """Works out the spaces of observations and actions, and reads their columns as those."""

    def __init__(
        self, values: Values, table: Table, config: Config, labels: dict[str, Any]
    ) -> None:
        self._values, self._table, self._config, self.labels = values, table, config, labels
        self._categorical = {plain_name(name) for name in config.data.categorical}
        self.largest, self.clipped = 0.0, 0

    def observation_space(self, names: list[str]) -> Space[Any]:
        if written := self._config.env.observation_space:
            return read_space(written, "env.observation_space", len(names))
        categories = {name: self._categories(name, True) for name in names}
        if not any(categories.values()):
            return spaces.Box(-np.inf, np.inf, (len(names),))
        number = spaces.Box(-np.inf, np.inf, ())
        return spaces.Dict([(self._table.names[x], own or number) for x, own in categories.items()])

    def action_space(self, names: list[str], needed: np.ndarray, needs_box: bool) -> Space[Any]:
        if written := self._config.env.action_space:
            return read_space(written, "env.action_space", len(names))
        parts: dict[str, Any] = {name: self._categories(name, needed) for name in names}
        for name in (name for name, part in parts.items() if part is None):
            seen = self._values.numbers(name, needed)[needed].astype(np.float32)
            low, high = seen.min(), seen.max()
            is_few = len(names) == 1 and high - low < MOST_DISCRETE_ACTIONS and not needs_box
            if is_few and (seen % 1 == 0).all():
                return spaces.Discrete(int(high - low) + 1, start=int(low))
            parts[name] = spaces.Box(low, high, ())
        if all(isinstance(part, spaces.Box) for part in parts.values()):
            lows, highs = zip(*((part.low, part.high) for part in parts.values()), strict=True)
            return spaces.Box(np.array(lows), np.array(highs))
        if len(parts) == 1:
            return parts[names[0]]
        return spaces.Dict([(self._table.names[name], part) for name, part in parts.items()])

    def read(
        self, role: str, space: Space[Any], names: list[str], needed: Any, is_float64: bool
    ) -> Any:
        """Return the values of all rows, as a vector env would give them."""
        tree = as_tree(space)
        if isinstance(tree, dict):
            tree.pop(MASK_KEY, None)
        parts = list(leaves(tree))
        sizes = [math.prod(part.shape) if part.shape is not None else -1 for _, part in parts]
        if -1 in sizes:
            raise ConfigError(f"data.path: a table cannot hold {space}, whose size varies.")
        if sum(sizes) != len(names):
            raise ConfigError(
                f"data.columns.{role} has {len(names)} columns, and {space} has "
                f"{sum(sizes)} values."
            )
        by_key = [plain_name(path[0]) for path, _ in parts if len(path) == 1]
        remaining = iter(by_key if sorted(by_key) == sorted(names) else names)
        arrays = []
        for (path, part), size in zip(parts, sizes, strict=True):
            own = [next(remaining) for _ in range(size)]
            label = ".".join([role, *map(str, path)])
            arrays.append(self._leaf(part, own, label, needed, is_float64, role == "action"))
        results = iter(arrays)
        return map_leaves(lambda part: next(results), tree)

    def _leaf(
        self, space: Any, names: list[str], label: str, needed: Any, is_wide: bool, clips: bool
    ) -> np.ndarray:
        values = self._values
        if isinstance(space, spaces.Discrete) and (
            label in self.labels or self._is_named(names[0])
        ):
            codes, labels = values.categories(names[0], self.labels.get(label), needed)
            if len(labels) != space.n:
                raise ConfigError(
                    f"The column {self._table.names[names[0]]} has the categories "
                    f"{', '.join(labels)}, and its space is {space}. Write them as its numbers."
                )
            self.labels[label] = labels
            return codes + space.start
        low, high = (np.ravel(bound) for bound in _bounds(space))
        is_float = space.dtype.kind == "f"
        dtype = (np.float64 if is_wide else np.float32) if is_float else space.dtype
        array = None
        for index, name in enumerate(names):
            column = values.numbers(name, needed)
            column = (
                column
                if needed is True
                else np.where(needed, column, np.clip(0, low[index], high[index]))
            )
            is_inside = (column >= low[index]) & (column <= high[index])
            if not is_float:
                values.require(name, is_inside & (column % 1 == 0), f"is not in {space}")
            elif clips:
                inside = column.astype(np.float32).clip(low[index], high[index])
                self.clipped += int((inside != column.astype(np.float32)).sum())
                column = inside
            else:
                self.largest = max(self.largest, float(column.max()), -float(column.min()))
            array = np.empty((len(column), len(names)), dtype) if array is None else array
            array[:, index] = column
        assert array is not None
        return array.reshape(-1, *space.shape)

    def _is_named(self, name: str) -> bool:
        return name in self._categorical or self._values.holds_text(name)

    def _categories(self, name: str, needed: Any) -> spaces.Discrete[Any] | None:
        if not self._is_named(name):
            return None
        return spaces.Discrete(len(self._values.categories(name, None, needed)[1]))


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + count - 1


def _encode_observations(
    env: EnvInfo, observed: Any, values: Values, roles: Roles, count: int
) -> np.ndarray:
    codec = env.observations
    if roles.mask and len(roles.mask) != codec.mask_size:
        raise ConfigError(
            f"The logs have {len(roles.mask)} {MASK_KEY} columns, and the policy's mask has "
            f"{codec.mask_size} entries. Rename those columns, or give one for each action."
        )
    mask = np.ones((count, codec.mask_size), bool)
    for index, name in enumerate(roles.mask):
        mask[:, index] = values.flags(name, count)
    mask |= ~mask.any(1, keepdims=True)  # as in a final observation
    return codec.encode_many(
        observed | {MASK_KEY: mask} if codec.has_mask_key else observed, count, mask
    )
