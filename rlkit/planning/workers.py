"""How many workers a timed env is worth, and whether a run that asked for none gets them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.origins import is_installed, packages_in
from rlkit.envs.source import EnvSource
from rlkit.envs.timing import Timing, timed
from rlkit.messages import logger, rounded

WORKER_BYTES = 30_000_000
"""What a worker shares with no other process, before its envs."""
# What a step costs the training process for having workers at all, and for each of them.
_HAND_OVER_S, _PER_WORKER_S = 50e-6, 15e-6
_MOST_WAITING_WORKERS = 256
# A smaller share of the envs' time is within the error of a timing.
_LEAST_GAIN = 0.3
# Two processes start, one after the other: the rehearsal's, and then the workers.
_START_S = 3.0
_WORTH_A_WORD_S = 10.0
_STEPS_FOR_A_GLANCE = 24


@dataclass(frozen=True)
class Workload:
    """The stepping that a run has to do, and what the machine has for it."""

    copies: int
    cores: int
    steps: float = math.inf
    seconds: float = math.inf
    """The most that the run may take."""
    free_bytes: float = math.inf

    def workers(self, timing: Timing) -> int:
        """Return how many the training process should share the copies with."""
        if timing.mostly_waits and self.copies > 1:
            return min(self.copies, _MOST_WAITING_WORKERS)
        return min(range(min(self.cores, self.copies)), key=lambda n: self._tick_s(timing, n))

    def gain(self, timing: Timing) -> float:
        """Return the share of the envs' time that they would save, or 0 if that is in doubt."""
        workers = self.workers(timing)
        gain = 1 - self._tick_s(timing, workers) / self._tick_s(timing, 0) if workers else 0
        return gain if gain >= _LEAST_GAIN else 0

    def seconds_saved(self, timing: Timing) -> float:
        gain = self.gain(timing)
        return gain and gain * min(self.steps * timing.step_s, self.seconds)

    def _tick_s(self, timing: Timing, workers: int) -> float:
        stepping = -(-self.copies // (workers + 1)) * timing.step_s
        return stepping + (workers and _HAND_OVER_S + workers * _PER_WORKER_S)


class KeptHere(NamedTuple):
    """Why a run's env copies stay in the training process, though workers might be faster."""

    why: str
    workload: Workload

    def advise(self, timing: Timing) -> None:
        """Say what workers would save of the env's steps, if that is much."""
        if self.workload.seconds_saved(timing) >= _WORTH_A_WORD_S:
            logger.info(
                f"a step of the env takes {rounded(1000 * timing.step_s, 2)} ms, and "
                f"sampler.num_workers=auto would save about {self.workload.gain(timing):.0%} of "
                f"that. It is not the default here, since {self.why}. To stay in this process "
                "without this notice, set sampler.num_workers=0."
            )


def weigh_workers(
    config: Config,
    source: EnvSource,
    env: EnvInfo,
    workload: Workload,
    callbacks: Mapping[str, Any],
    is_steered: bool,
) -> Timing | KeptHere | None:
    """Return the env's timing if workers pay and can change no result, and None if they do not pay.

    `callbacks` has their factories, by label. `is_steered` says that the caller can reach the envs
    between iterations.
    """
    if workload.copies == 1:
        return None
    if why := _why_it_stays(config, source, callbacks, is_steered):
        return KeptHere(why, workload)
    if workload.cores == 1:
        return None
    try:
        timing = timed(source, env, _STEPS_FOR_A_GLANCE)
        if timing.mostly_waits:
            return KeptHere("the env waits for something outside this process", workload)
        if (saved := workload.seconds_saved(timing)) < _START_S:
            return None
        if workload.workers(timing) * WORKER_BYTES > workload.free_bytes:
            return KeptHere("memory is short", workload)
        from rlkit.envs.rehearsal import why_not_in_a_worker  # which few runs need

        patience_s = min(saved / 2, config.sampler.timeout_s or math.inf)
        why = why_not_in_a_worker(source, env, timing.step_s, patience_s)
    except Exception as error:  # if it matters, the run will meet it and say where
        why = f"a trial of the env raised {type(error).__name__}"
    return KeptHere(why, workload) if why else timing


def _why_it_stays(
    config: Config, source: EnvSource, callbacks: Mapping[str, Any], is_steered: bool
) -> str | None:
    packages = packages_in(source.ingredients)
    if not all(map(is_installed, packages)):
        return "your own code in the env may share Python state with the rest of your program"
    for label, make in callbacks.items():
        own = packages_in(make) - {"rlkit"}
        if own & packages or not all(map(is_installed, own)):
            return f"callback {label} may share Python state with the env"
    if is_steered:
        return "the script that holds the Trainer may share Python state with the env"
    if config.sampler.on_env_error == "replace":
        return "an error would then replace all of a worker's copies"
    if config.batch_mode.name == "first_ready":
        return "the run could then not be repeated"
    return None
