"""The `data` keys under which a policy's own recording is read."""

from collections.abc import Collection
from dataclasses import fields, replace
from pathlib import Path

from rlkit.config.schema import Config, DataConfig
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.logs.record_columns import column_names
from rlkit.logs.tables import Table
from rlkit.logs.writer import RECORDED_ID


def with_keys_of_a_recording(config: Config, env: EnvInfo, named: Collection[str]) -> Config:
    """A saved run's keys describe the logs that it learned from, and not those that rlkit writes.

    The keys that the user has `named` now are kept.
    """
    if "data.path" not in named or not _is_a_recording(Path(str(config.data.path)), env):
        return config
    given = {key.split(".")[1] for key in named if key.startswith("data.")}
    kept = {x.name: getattr(config.data, x.name) for x in fields(DataConfig) if x.name in given}
    names = column_names(env)
    columns = {"obs": names["obs"], "action": names["action"]}
    for role, own in config.data.columns.items():
        if "data.columns" in named or f"data.columns.{role}" in named:
            columns[role] = own
    return replace(config, data=replace(DataConfig(**kept), columns=columns))


def _is_a_recording(path: Path, env: EnvInfo) -> bool:
    """Return whether rlkit wrote it, with these spaces."""
    try:
        table = Table(path, DataConfig())
        wanted = ["episode", *(name for names in column_names(env).values() for name in names)]
        if not set(wanted) <= set(table.files[0].header):
            return False
        table.load(["episode"])
        return any(RECORDED_ID.fullmatch(str(first)) for first in table.column("episode")[:1])
    except ConfigError:  # it will be read with the run's keys, and that says what is wrong
        return False
