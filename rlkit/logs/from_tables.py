"""Makes logs of a table that has a row for each step."""

import textwrap
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from rlkit.config.schema import Config, DataConfig
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.observations import LARGE_VALUE, MASK_KEY
from rlkit.envs.spaces.options import SpaceOptions
from rlkit.errors import ConfigError
from rlkit.logs.cells import Cells
from rlkit.logs.columns import Columns
from rlkit.logs.episodes import Episodes, find_episodes
from rlkit.logs.logs import Logs, normalizes, require_room
from rlkit.logs.names import FILENAME
from rlkit.logs.roles import Roles
from rlkit.logs.table_spaces import SpaceReader
from rlkit.logs.tables import Table
from rlkit.logs.unstated import asking_once
from rlkit.messages import counted
from rlkit.planning.logs import COLUMN_ORDER, TEXT_LABELS, is_of_first_reader


def read_tables(
    path: Path, config: Config, env: EnvInfo | None, needs: type | None, memory: int
) -> Logs:
    """Read logs from tables, in the spaces of the `env` if there is one.

    Otherwise the actions are of the class of space that the algorithm `needs`, if it needs one.
    """
    # Such a run goes on with the episodes that it began with.
    is_earlier = bool(config.resume) and is_of_first_reader(config)

    @lru_cache(1)
    def table_in(separator: str, encoding: str, skip_rows: int) -> Table:
        dialect = DataConfig(separator=separator, encoding=encoding, skip_rows=skip_rows)
        return Table(path, replace(dialect, columns=config.data.columns), in_text_order=is_earlier)

    def read(data: DataConfig) -> Logs:
        table = table_in(data.separator, data.encoding, data.skip_rows)
        noted = config.chosen.get(COLUMN_ORDER, {}).items()
        order = {role: names for role, names in noted if all(map(table.columns_called, names))}
        roles = Roles.of(table, replace(data, columns=order | data.columns))
        if is_earlier:
            roles = roles._replace(time=None, episode=[FILENAME, *roles.episode])
        require_room(
            f"data.path={data.path}", table.expected_rows, table.row_bytes(roles.used), memory
        )
        table.load(roles.used)
        cells = Cells(table, data)
        episodes = find_episodes(cells, roles, config.env.horizon, keeps_all=is_earlier)
        if episodes.is_first.all() and not episodes.terminated.any():
            raise ConfigError(
                f"data.path={data.path}: no row is terminated or followed by another of its "
                "episode, so no step has an outcome. Check data.columns.episode, data.missing and "
                "data.max_gap, or set data.one_step=true."
            )
        columns = Columns(cells, roles, episodes, is_earlier or TEXT_LABELS in config.chosen)
        return _as_logs(columns, roles, episodes, config, env, needs)

    data = config.data
    if is_earlier:
        data = replace(data, max_gap="any", ends="truncated", one_step=False)
    logs = asking_once(read, data)
    table_in.cache_clear()
    pyarrow.default_memory_pool().release_unused()  # which it would keep for as long as the run
    return logs


def _as_logs(
    columns: Columns,
    roles: Roles,
    episodes: Episodes,
    config: Config,
    env: EnvInfo | None,
    needs: type | None,
) -> Logs:
    table, has_action, lengths = columns.cells.table, columns.has_action, episodes.lengths
    reader = SpaceReader(columns, config, dict(env.options.labels) if env else {})
    observation_space = env.observation_space if env else reader.observation_space(roles.obs)
    action_space = (
        env.action_space if env else reader.action_space(roles.action, len(roles.mask), needs)
    )
    actions = reader.read("action", action_space, roles.action)
    actions = (env or EnvInfo(observation_space, action_space)).actions.encode(actions)
    is_float64 = env.is_float64 if env else False
    observed = reader.read("obs", observation_space, roles.obs, is_float64)
    if env is None:
        if is_float64 := normalizes(config) and reader.largest > LARGE_VALUE:
            del observed
            observed = reader.read("obs", observation_space, roles.obs, is_float64)
        env = EnvInfo(
            observation_space,
            action_space,
            config.env.horizon,
            has_mask_method=bool(roles.mask),
            is_float64=is_float64,
            options=replace(SpaceOptions.of(config), labels=reader.labels),
        )
    propensity = None
    if roles.propensity is not None:
        columns.cells.read_as_shares(roles.propensity)
        propensity = columns.numbers(roles.propensity).astype(float)
        is_possible = (propensity > 0) & ((propensity <= 1) | bool(env.actions.continuous))
        columns.require(roles.propensity, is_possible | ~has_action, "is not a probability")
    reward = columns.numbers(roles.reward).astype(np.float32)
    unused = [x for x in table.listed if table.columns_called(x)[0] not in roles.used]
    left_out = {
        f"the columns {textwrap.shorten(', '.join(unused), 160)}": unused,
        **dict.fromkeys(episodes.left_out, True),
        f"the excess of {counted(reader.clipped, 'action')} beyond the bounds": reader.clipped,
    }
    filled = [f"{counted(n, 'empty cell')} of {table.names[x]}" for x, n in columns.filled.items()]
    return Logs(
        env,
        _encode_observations(env, observed, columns, roles),
        actions,
        reward,
        episodes.terminated,
        has_action,
        lengths,
        propensity,
        [text for text, is_so in left_out.items() if is_so],
        [table.names[name] for name in roles.obs],
        [table.names[name] for name in roles.action],
        episodes.cuts,
        filled,
    )


def _encode_observations(env: EnvInfo, observed: Any, columns: Columns, roles: Roles) -> np.ndarray:
    codec, count = env.observations, len(columns.has_action)
    if roles.mask and len(roles.mask) != codec.mask_size:
        raise ConfigError(
            f"The logs have {len(roles.mask)} {MASK_KEY} columns, and the policy's mask has "
            f"{codec.mask_size} entries. Rename those columns, or give one for each action."
        )
    mask = np.ones((count, codec.mask_size), bool)
    for index, name in enumerate(roles.mask):
        mask[:, index] = columns.flags(name)
    mask |= ~mask.any(1, keepdims=True)  # as in a final observation
    return codec.encode_many(
        observed | {MASK_KEY: mask} if codec.has_mask_key else observed, count, mask
    )
