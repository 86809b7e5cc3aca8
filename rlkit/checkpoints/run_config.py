"""A run's config, with its checkpoint standing in for a config.yaml that was cut short."""

from pathlib import Path
from typing import Any

from rlkit.config.keys import value_of
from rlkit.config.policies import code_named_for
from rlkit.config.rules import spell
from rlkit.config.saved import (
    ENV_CODE,
    MODEL_CODE,
    CutShortError,
    names_code,
    parse_saved,
    repeated,
    saved_config,
)
from rlkit.config.schema import Config
from rlkit.errors import ConfigError, warn_once
from rlkit.tracking.run_dir import RunDir

_CAN_NAME_CODE = (
    *("plugins", "callbacks", *ENV_CODE, *MODEL_CODE, "optimizer.name"),
    *("algorithm.name", "algorithm.advantage_estimator"),
)


def run_config(run_dir: str | Path) -> Config:
    try:
        return saved_config(run_dir)
    except CutShortError as cut:
        from rlkit.checkpoints.manager import newest_checkpoint  # which imports torch

        content = newest_checkpoint(RunDir(run_dir), set_aside=False)
        if content is None:
            raise
        config = parse_saved(content["config"])
        _refuse_code(config, content["config"], cut)
        warn_once(f"Notice: {cut.path} was cut short. Using the config in the checkpoint.")
        return config


def _refuse_code(config: Config, plain: dict[str, Any], cut: CutShortError) -> None:
    """Unless what is left of the file names it too."""
    names_some = any(code_named_for(config, name) for name in config.multi_agent.policies)
    for key in (*_CAN_NAME_CODE, *["multi_agent.policies"] * names_some):
        section, _, name = key.rpartition(".")
        saved = (plain[section] if section else plain).get(name)
        if names_code(value_of(config, key)) and cut.survivors.get(key) != saved:
            raise ConfigError(
                f"{cut.path} was cut short. The checkpoint has the whole config, with "
                f"{key}={spell(saved)}, and code is never imported on a checkpoint's word. If you "
                "trust it, put that key back in the file."
            )


def resumed_if_asked(config: Config, directory: Path) -> Config:
    files = RunDir(directory)
    # A sweep's job that was refused has a record and no config.
    if config.auto_resume and files.record.is_file() and files.config.is_file():
        return repeated(run_config(directory), config, directory)
    return config
