"""`command=train`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rlkit.checkpoints.run_config import resumed_if_asked
from rlkit.cli.member import train_member
from rlkit.cli.trial import run_trial
from rlkit.config.schema import Config
from rlkit.plugins.commands import Invocation
from rlkit.sweeps.placement import directory_for, work_left
from rlkit.tracking.results import score_of
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep import SweepMember
from rlkit.training.devices import job_to_train
from rlkit.training.trainer import Trainer


def train_as_asked(invocation: Invocation) -> float | None:
    """Train one run, or a trial of a search, or a member of a population for one generation."""
    config, named, member = invocation.config, invocation.keys, invocation.sweep
    if member is not None and member.command.search:
        return run_trial(config, named, invocation.directory, member)
    if member is not None and member.command.has_population:
        return train_member(config, named, member)
    return train(config, named, invocation.directory, member)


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
    return score_of(files.read_results(), config.objective)
