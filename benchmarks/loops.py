"""A training loop with no run around it, for timing its parts."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from rlkit.job import Job
from rlkit.learning.run import NoControls
from rlkit.planning.budget import Progress
from rlkit.training.loop import TrainingLoop


@contextmanager
def loop_of(job: Job) -> Iterator[TrainingLoop]:
    with closing(TrainingLoop(job, NoControls(), Progress())) as loop, loop.threads.applied():
        yield loop
