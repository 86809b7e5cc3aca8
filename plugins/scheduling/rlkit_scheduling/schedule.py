"""Instances of the job-shop problem, and the schedules that are built for them."""

from typing import NamedTuple

import numpy as np

LONGEST_OPERATION = 99


class Operation(NamedTuple):
    """One step of a job, as it has been scheduled."""

    job: int
    machine: int
    start: int
    end: int


class Instance(NamedTuple):
    """Two arrays [jobs, steps]: the machine that each step of a job needs, and for how long."""

    machines: np.ndarray
    durations: np.ndarray


def random_instance(rng: np.random.Generator, jobs: int, machines: int) -> Instance:
    """Draw one as Taillard (1993) did: each job visits every machine, for 1 to 99 units."""
    routes = rng.permuted(np.tile(np.arange(machines), (jobs, 1)), axis=1)
    return Instance(routes, rng.integers(1, LONGEST_OPERATION + 1, routes.shape))


def makespan(schedule: list[Operation]) -> int:
    return max(operation.end for operation in schedule)


def size_between(rng: np.random.Generator, size: int | list[int]) -> int:
    """Return the size, or a random one from `[smallest, largest]`."""
    low, high = (size, size) if isinstance(size, int) else size
    return int(rng.integers(low, high + 1))
