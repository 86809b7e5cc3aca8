"""The port: the one interface through which the sampler steps envs.

Episodes restart by themselves, and a restart is never a step.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import InfoReader
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.calls import Call
from rlkit.errors import TrainingError
from rlkit.messages import log_once

WAIT_S = 0.1
"""How long to wait for an env at a time, so that a signal is soon noticed."""
ASYNCHRONOUS_POOL = (
    "env.kwargs.batch_size makes the pool answer for whichever copies are ready, and exact batches "
    "need all of them to step. Remove it."
)


class Port(ABC):
    """Env copies that take their actions from fixed buffers, and leave their results there.

    The sampler sets `acting`, and `stepped` to the same. A port corrects that where it differs.
    """

    is_paced = False
    """Whether the sampler is to `send` and `receive`, so that no copy waits for another."""
    native_parts: Sequence[Callable[[], object]] = ()
    """What `step` does, as parts of a routine, if those run without Python."""

    def __init__(self, env: EnvInfo, buffers: Buffers, keeps_infos: bool) -> None:
        buffers.clear()
        self.env, self.buffers, self.keeps_infos = env, buffers, keeps_infos
        self.reader = InfoReader(env.info_keys, bool(env.team))
        self.final_infos: dict[int, dict[Any, Any]] = {}
        """With `keeps_infos`, by copy, those of the episodes that its latest step ended."""
        self.on_lost: Callable[[np.ndarray], None] = lambda copies: None
        """It is told of copies whose envs were replaced. They took no step, and start anew."""

    @property
    def restarts(self) -> int | None:
        """How many envs or workers have been replaced, or None where none can be."""
        return None

    @abstractmethod
    def step(self) -> None:
        """Step the copies that are `acting`, and wait for them."""

    @abstractmethod
    def call(self, call: Call) -> list[Any]:
        """Make the call on every copy, and return the results."""

    @abstractmethod
    def close(self) -> None: ...

    def pause(self) -> None:  # noqa: B027
        """Make the envs' Python objects true, since a user's code is about to run."""

    def resume(self) -> None:  # noqa: B027
        """Get ready for a stint. This may change `native_parts`."""

    def _report(self, copy: int, info: Any) -> None:
        try:
            self.buffers.reported[copy] = self.reader.numbers(info)
        except ValueError as error:
            raise BadStepError(copy, str(error)) from None
        self.reader.note_names(info)

    def _note_end(self, copy: int, info: Any) -> None:
        self.buffers.success[copy] = self.reader.success(info)
        if self.keeps_infos:
            self.final_infos[copy] = dict(info or {})


class PacedPort(Port):
    """One whose copies can each go at their own pace. A copy that is busy is not `ready`."""

    def __init__(self, env: EnvInfo, buffers: Buffers, keeps_infos: bool) -> None:
        super().__init__(env, buffers, keeps_infos)
        self.under_way = np.zeros(buffers.copies, bool)
        """True from when a copy is sent an action until its step is received."""
        self.most_received = buffers.copies
        """How many steps the next `receive` may take in."""

    @abstractmethod
    def send(self) -> None:
        """Start a step of the copies that are `acting`."""

    @abstractmethod
    def receive(self) -> None:
        """Wait up to `WAIT_S` for any steps, and mark their copies as `stepped`."""

    def await_workers(self) -> None:
        """Wait until any worker processes have finished their steps, which `receive` then gives."""


def warn_of_unused_mask(env: EnvInfo, info: Any) -> None:
    is_unused = env.traits.expects_no_mask and env.actions.choices and not env.has_masks
    if is_unused and MASK_KEY in (info or ()):
        log_once(
            logging.WARNING,
            f"the env's info has an {MASK_KEY} that the plan did not find, so it is not "
            "used. Give the env an action_masks() method that returns it.",
        )


def close_env(env: Any) -> None:
    """Close an env. A failure to close does not fail the run."""
    try:
        env.close()
    except Exception as error:
        log_once(logging.WARNING, f"the env's close() raised {error!r}.")


class BadStepError(TrainingError):
    """An env returned something unusable. The sampler adds when."""

    def __init__(self, copy: int | None, problem: str) -> None:
        """A collector gives its lane for `copy`, which the tick of several agents converts."""
        super().__init__(copy, problem)
        self.copy, self.problem = copy, problem

    def __str__(self) -> str:
        where = "the vector env" if self.copy is None else f"env copy {self.copy}"
        return f"In {where}, {self.problem}."
