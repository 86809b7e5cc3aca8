"""From `command=` to the module that carries it out."""

from pathlib import Path

from rlkit.commands.plan import show_plan
from rlkit.commands.plugins import list_plugins
from rlkit.commands.sync import sync_runs
from rlkit.commands.train import run_training
from rlkit.config.schema import Config
from rlkit.job import prepare_job
from rlkit.runtime.run_dir import RunDir


def run_command(config: Config, directory: Path) -> float | None:
    """Training returns its final mean return, for a sweeper."""
    if config.command == "plugins":
        list_plugins(config)
    elif config.command == "sync":
        sync_runs(config)
    elif config.command == "plan":
        show_plan(prepare_job(config), RunDir(directory))
    else:
        return run_training(prepare_job(config), RunDir(config.resume or directory)).return_mean
    return None
