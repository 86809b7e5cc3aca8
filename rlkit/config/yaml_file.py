"""Reading a YAML file that a user wrote."""

from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlkit.errors import ConfigError

MAX_FILE_BYTES = 1_000_000


def require_small(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than the {MAX_FILE_BYTES:,} bytes a config may have.")


def read_yaml(path: Path) -> DictConfig:
    require_small(path)
    try:
        with path.open("rb") as file:  # given bytes, PyYAML finds the encoding itself
            config = OmegaConf.load(file)
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path} is not UTF-8 text ({error.reason}). Save it so.") from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(config, DictConfig):
        raise ConfigError(f"{path} holds a list. It should hold `key: value` lines.")
    return config
