"""Workers for a run that did not ask for any: where they pay, and can change no result."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.origins import is_installed, packages_in
from rlkit.envs.source import EnvSource
from rlkit.envs.timing import timed
from rlkit.messages import logger, rounded
from rlkit.planning.machine import Machine
from rlkit.planning.memory import WORKER_BYTES
from rlkit.planning.plan import Plan
from rlkit.planning.workers import Workload

# Two processes start, one after the other: the rehearsal's, and then the workers.
_START_S = 3.0
_WORTH_A_WORD_S = 10.0
_STEPS_FOR_A_GLANCE = 24


class KeptHere(NamedTuple):
    """Why a run's env copies stay in the training process, though workers might be faster."""

    why: str
    workload: Workload

    def advise(self, env: EnvInfo) -> None:
        """Say what workers would save of the timed env's steps, if that is much."""
        if self.workload.seconds_saved(env) >= _WORTH_A_WORD_S:
            logger.info(
                f"a step of the env takes {rounded(1000 * (env.step_seconds or 0), 2)} ms, and "
                f"sampler.num_workers=auto would save about {self.workload.gain(env):.0%} of that. "
                f"It is not the default here, since {self.why}. To stay in this process without "
                "this notice, set sampler.num_workers=0."
            )


def weigh_workers(
    config: Config,
    source: EnvSource,
    env: EnvInfo,
    plan: Plan,
    machine: Machine,
    callbacks: Mapping[str, Any],
    is_steered: bool,
) -> EnvInfo | KeptHere | None:
    """Return the timed env if it is to have workers, and None if they would not pay.

    `plan` has none. `callbacks` has their factories, by label. `is_steered` says that the caller
    can reach the envs between iterations.
    """
    workload = _workload(plan, machine)
    if workload.copies == 1:
        return None
    if why := _why_it_stays(config, source, callbacks, is_steered):
        return KeptHere(why, workload)
    if workload.cores == 1:
        return None
    try:
        env = timed(source, env, _STEPS_FOR_A_GLANCE)
        if env.mostly_waits:
            return KeptHere("the env waits for something outside this process", workload)
        if (saved := workload.seconds_saved(env)) < _START_S:
            return None
        if plan.memory_bytes + workload.workers(env) * WORKER_BYTES > machine.memory_bytes:
            return KeptHere("memory is short", workload)
        from rlkit.envs.rehearsal import why_not_in_a_worker  # which few runs need

        why = why_not_in_a_worker(source, env, min(saved / 2, config.sampler.timeout_s or math.inf))
    except Exception as error:  # if it matters, the run will meet it and say where
        why = f"a trial of the env raised {type(error).__name__}"
    return KeptHere(why, workload) if why else env


def _workload(plan: Plan, machine: Machine) -> Workload:
    budget, each = plan.budget, max(plan.steps_per_iteration, plan.sampling.batch_size)
    by_iterations = budget.iterations and budget.iterations * each
    steps = min(budget.timesteps or math.inf, by_iterations or math.inf)
    return Workload(plan.sampling.env_copies, machine.cores, steps, budget.seconds or math.inf)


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
