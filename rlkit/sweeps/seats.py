"""Seats for the jobs that a launcher runs side by side, by which they share out the GPUs."""

import math
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import Any

from filelock import FileLock, Timeout
from hydra.core.override_parser.overrides_parser import OverridesParser

from rlkit.config.secrets import has_hidden_secret
from rlkit.planning.limits import usable_cores
from rlkit.planning.machine import Seat
from rlkit.tracking.sweep import SweepMember


@contextmanager
def seated(member: SweepMember, hydra: Any) -> Iterator[SweepMember]:
    """Hold the lowest seat that is free. A job that is killed gives its seat back."""
    if (among := min(_launched_at_once(hydra.launcher), _jobs(member, hydra.sweeper))) <= 1:
        yield member
        return
    (directory := member.sweep.path / ".seats").mkdir(exist_ok=True)
    with ExitStack() as held:
        for number in count():
            with suppress(Timeout):
                held.enter_context(FileLock(directory / f"{socket.gethostname()}-{number}", 0))
                break
        yield replace(member, seat=Seat(number, int(among)))


def _launched_at_once(launcher: Any) -> float:
    """Slurm gives each job GPUs of its own."""
    cores = usable_cores()
    if "joblib" in launcher._target_:
        return launcher.n_jobs if launcher.n_jobs > 0 else cores + 1 + launcher.n_jobs
    if "ray" in launcher._target_:
        asked = launcher.ray.remote
        # Ray shows a job that asked for GPUs only its own, which it may have to share.
        return (
            1 // asked.num_gpus if asked.get("num_gpus") else cores // (asked.get("num_cpus") or 1)
        )
    return 1


def _jobs(member: SweepMember, sweeper: Any) -> float:
    command = member.command
    if command.search or command.has_population:
        return sweeper.get("population") or sweeper.get("n_jobs") or math.inf
    if any(map(has_hidden_secret, command.varying.values())):  # which cannot be counted
        return math.inf
    swept = OverridesParser.create().parse_overrides(list(command.varying.values()))
    return (
        math.prod(len(list(override.sweep_iterator())) for override in swept) if swept else math.inf
    )
