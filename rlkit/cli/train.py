"""`command=train`."""

from collections.abc import Sequence
from pathlib import Path

from rlkit.checkpoints.run_config import resumed_if_asked
from rlkit.config.schema import Config
from rlkit.job import prepare_job
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep import SweepMember
from rlkit.training.trainer import Trainer


def train(
    config: Config, named: Sequence[str], directory: Path, member: SweepMember | None
) -> float | None:
    """Return the last value of the `objective`."""
    if member is not None and config.auto_resume:
        directory = member.directory_for(config, directory)
    config = resumed_if_asked(config, directory)
    job, files = prepare_job(config, named), RunDir(directory)
    with Trainer._for_job(job, files, member) as trainer:
        history = trainer.fit().history
    return next((row[config.objective] for row in history[::-1] if config.objective in row), None)
