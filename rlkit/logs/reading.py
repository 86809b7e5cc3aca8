"""Reads the logs that `data.path` names."""

from dataclasses import fields
from pathlib import Path

from rlkit.config.keys import DEFAULTS, value_of
from rlkit.config.schema import Config, DataConfig
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.logs.from_minari import find_dataset, read_minari
from rlkit.logs.logs import Logs
from rlkit.logs.writer import check_recordable
from rlkit.planning.logs import logs_path

_OF_ANY_LOGS = "path", "share", "holdout", "record"
_OF_TABLES = [f"data.{key.name}" for key in fields(DataConfig) if key.name not in _OF_ANY_LOGS]


def read_logs(config: Config, env: EnvInfo | None, memory: int, needs: type | None = None) -> Logs:
    """Read the logs, as the spaces of `env` if there is one. `memory` is the limit in bytes.

    `needs` is `Box` or `Discrete`, for an algorithm that takes no other actions.
    """
    path = logs_path(config)
    if env is not None:
        check_recordable(env, "data.path")
    if folder := find_dataset(path):
        for key in (*_OF_TABLES, "env.observation_space"):
            # Saved runs have `comma`, from when that was the default.
            usual = value_of(DEFAULTS, key), *(["comma"] if key == "data.separator" else [])
            if value_of(config, key) not in usual:
                raise ConfigError(
                    f"{key} is for tables, and {path} is a Minari dataset. Remove it."
                )
        return read_minari(folder, config, env, memory)
    if not Path(path).exists():
        raise ConfigError(f"data.path={path}: there is no such file, folder or Minari dataset.")
    from rlkit.logs.from_tables import read_tables  # which imports pandas

    return read_tables(Path(path), config, env, needs, memory)
