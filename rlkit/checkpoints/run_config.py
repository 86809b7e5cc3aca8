"""A run's config, with its checkpoint standing in for a config.yaml that was cut short."""

import logging
from pathlib import Path

from rlkit.config.saved import CutShortError, parse_saved, repeated, saved_config
from rlkit.config.schema import Config
from rlkit.messages import log_once
from rlkit.tracking.run_dir import RunDir


def run_config(run_dir: str | Path) -> Config:
    try:
        return saved_config(run_dir)
    except CutShortError as cut:
        from rlkit.checkpoints.manager import newest_checkpoint  # which imports torch

        content = newest_checkpoint(RunDir(run_dir), to_resume=False)
        if content is None:
            raise
        log_once(logging.INFO, f"{cut.path} was cut short. Using the config in the checkpoint.")
        return parse_saved(content["config"])


def resumed_if_asked(config: Config, directory: Path) -> Config:
    files = RunDir(directory)
    # A sweep's job that was refused has a record and no config.
    if config.auto_resume and files.record.is_file() and files.config.is_file():
        return repeated(run_config(directory), config, directory)
    return config
