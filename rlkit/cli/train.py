"""`command=train`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rlkit.checkpoints.run_config import resumed_if_asked
from rlkit.config.schema import Config
from rlkit.sweeps.placement import directory_for, work_left
from rlkit.tracking.results import last_value
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep import SweepMember
from rlkit.training.devices import job_to_train
from rlkit.training.trainer import Trainer


def train(
    config: Config,
    named: Sequence[str],
    directory: Path,
    member: SweepMember | None,
    on_start: Callable[[RunDir], None] = lambda files: None,
) -> float | None:
    """Return the last value of the `objective`."""
    files = RunDir(directory)
    if member is None or (config.resume and RunDir(config.resume).path == files.path):
        left: Config | None = resumed_if_asked(config, directory)
    else:
        files = directory_for(member, config, directory)
        left = work_left(member, files, config)
    if left is not None:
        with Trainer._for_job(job_to_train(left, named, member), files, member) as trainer:
            on_start(files)
            trainer.fit()
    return last_value(files.read_results(), config.objective)
