"""Reads the logs that `data.path` names."""

from pathlib import Path

from rlkit.config.keys import DEFAULTS, value_of
from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError
from rlkit.logs.from_minari import find_dataset, read_minari
from rlkit.logs.logs import Logs

_OF_TABLES = "columns", "categorical", "separator", "decimal", "encoding", "skip_rows"


def read_logs(config: Config, env: EnvInfo | None, memory: int, needs_box: bool = False) -> Logs:
    """Read the logs, as the spaces of `env` if there is one. `memory` is the limit in bytes."""
    path = str(config.data.path)
    if env is not None and (env.team or env.observations.tail is not None):
        other = "several agents" if env.team else "observations of varying size or an action chain"
        raise ConfigError(f"data.path does not work with {other}. Remove it.")
    if folder := find_dataset(path):
        for key in (*(f"data.{name}" for name in _OF_TABLES), "env.observation_space"):
            if value_of(config, key) != value_of(DEFAULTS, key):
                raise ConfigError(
                    f"{key} is for tables, and {path} is a Minari dataset. Remove it."
                )
        logs = read_minari(folder, config, env, memory)
    elif Path(path).exists():
        from rlkit.logs.from_tables import read_tables  # which imports pandas

        logs = read_tables(config, env, needs_box, memory)
    else:
        raise ConfigError(f"data.path={path}: there is no such file, folder or Minari dataset.")
    if not logs.is_step.any():
        raise ConfigError(
            f"data.path={path}: every episode has one row and is not terminated, so no step has an "
            "outcome. Check data.columns.episode and data.columns.terminated."
        )
    return logs
