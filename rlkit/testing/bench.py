"""Training loops on a CPU, with no run directory, for checks to work on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rlkit.config.schema import Config
from rlkit.job import Job, prepare_job
from rlkit.learning.model_checks import MixedRowsError
from rlkit.learning.run import NoControls
from rlkit.planning.budget import Progress
from rlkit.planning.machine import probe_machine
from rlkit.seeding import OwnGenerators
from rlkit.training.arguments import Overrides, config_from_arguments
from rlkit.training.loop import TrainingLoop


class Bench:
    """A training loop on the CPU for a check to inspect."""

    def __init__(
        self, env: Any, overrides: Overrides, experiment: str | None, config_dir: str | Path | None
    ) -> None:
        config, self._named = config_from_arguments(env, overrides, experiment, config_dir)
        self.config: Config = replace(config, device="cpu", compile=False, num_threads=1)

    def without_overlap(self) -> "Bench":
        """Turn off overlap, since a batch that is sampled ahead comes from older weights."""
        self.config = replace(self.config, sampler=replace(self.config.sampler, overlap=False))
        return self

    @contextmanager
    def loop(
        self,
        progress: Progress | None = None,
        change: Callable[[Job], Job] = lambda job: job,
        plans_for_a_gpu: bool = False,
    ) -> Iterator[TrainingLoop]:
        machine = replace(probe_machine("cpu"), plans_for_a_gpu=plans_for_a_gpu)
        with (
            OwnGenerators().active(),
            closing(prepare_job(self.config, self._named, machine=machine)) as job,
        ):
            # An instance would otherwise carry its state from one loop to the next.
            callbacks = (c._replace(make=partial(_copy_of, c.make)) for c in job.callbacks)
            own = change(replace(job, callbacks=tuple(callbacks)))
            try:
                loop = TrainingLoop(own, NoControls(), progress or Progress())
            except MixedRowsError as error:
                raise AssertionError(str(error)) from None
            with closing(loop), loop.threads.applied():
                loop.start()
                yield loop


def all_weights(loop: TrainingLoop) -> torch.Tensor:
    """Return the weights of the trained policies, and of the networks added beside them."""
    learners = loop.learners.values()
    parts = (part for each in learners for part in (each.model, *each.networks.added.values()))
    modules: Sequence[torch.nn.Module] = [p for p in parts if isinstance(p, torch.nn.Module)]
    return torch.cat([x.detach().flatten() for module in modules for x in module.parameters()])


def _copy_of(make: Callable[[], Any]) -> Any:
    return deepcopy(make())
