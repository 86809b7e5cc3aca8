"""The one protocol through which the sampler steps envs.

Episodes restart by themselves, and a restart is never a step.
"""

import logging
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.envs.vector.calls import Call
from rlkit.errors import TrainingError
from rlkit.messages import log_once

WAIT_S = 0.1
"""How long to wait for an env at a time, so that a signal is soon noticed."""
ASYNCHRONOUS_POOL = (
    "env.kwargs.batch_size makes the pool answer for whichever copies are ready, and exact batches "
    "need all of them to step. Remove it."
)


class StepResult(NamedTuple):
    """What one step did. The arrays have one entry for each copy that was told to act."""

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_obs: dict[int, np.ndarray]
    """By copy, the last observation of each episode that was truncated, or if asked, that ended."""
    final_info: dict[int, dict[str, Any]]
    """By copy, the last info of each episode that ended: all of it if asked, or its success."""
    lost: Sequence[int] = ()
    """Copies whose envs were replaced. They took no step, and now start new episodes."""
    reported: np.ndarray | None = None
    """[copies, keys]: the values of `env.info_keys`, if there are any."""
    info_names: Collection[str] = ()
    """Entries that no info had before, for as long as one of those keys has not appeared."""
    unscored: Collection[int] = ()
    """Copies whose episodes ended in this step, and count in no statistic."""


class VecEnv(Protocol):
    """Env copies that are stepped together, and that restart their own episodes."""

    obs: np.ndarray
    """[copies, ...]: the stored observation that each ready copy acts on next."""
    ready: np.ndarray
    """[copies]: false for a copy that will spend the next step restarting."""

    @property
    def restarts(self) -> int | None:
        """How many workers have been replaced, or None where there are none."""

    def step(self, copies: np.ndarray, actions: np.ndarray) -> StepResult:
        """Step these ready `copies`, in ascending order, with actions as the model sampled them."""

    def call(self, call: Call) -> list[Any]:
        """Make the call on every copy, and return the results."""

    def close(self) -> None: ...


class PacedVecEnv(VecEnv, Protocol):
    """One whose copies can each go at their own pace. A copy that is busy is not `ready`."""

    under_way: np.ndarray
    """[copies]: true from when a copy is sent an action until its step is received."""

    def send(self, copies: np.ndarray, actions: np.ndarray) -> None:
        """Start a step of these ready copies."""

    def receive(self, most: int) -> tuple[np.ndarray, StepResult]:
        """Return up to `most` copies that have stepped, in ascending order, and their results.

        It waits up to `WAIT_S` for any. Only this call changes `obs`.
        """

    def await_workers(self) -> None:
        """Wait until any worker processes have finished their steps, which `receive` then gives."""


def warn_of_unused_mask(env: EnvInfo, info: Any) -> None:
    is_unused = env.expects_no_mask and env.actions.choices and not env.has_masks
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
        """A collector gives its lane for `copy`, which the stepper of several agents converts."""
        super().__init__(copy, problem)
        self.copy, self.problem = copy, problem

    def __str__(self) -> str:
        where = "the vector env" if self.copy is None else f"env copy {self.copy}"
        return f"In {where}, {self.problem}."
