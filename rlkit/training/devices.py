"""Prepares a job on the device that it should have. `device=auto` times both, and remembers."""

import hashlib
import json
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.atomic import DiskError, cache_directory, write_atomically
from rlkit.config.keys import values_of
from rlkit.config.parse import parse_config
from rlkit.config.schema import Config
from rlkit.envs.examples import example_observation
from rlkit.envs.info import EnvInfo
from rlkit.errors import ConfigError, RlkitError, quiet_exit_as_failure
from rlkit.job import Job, PolicyJob, prepare_job
from rlkit.messages import logger
from rlkit.planning.budget import Progress
from rlkit.planning.learning import LearningPlan
from rlkit.planning.machine import Machine, UnusableGpuError, probe_machine, torchrun
from rlkit.seeding import OwnGenerators
from rlkit.tracking.sweep import SweepMember
from rlkit.version import __version__

_WHAT_IS_TIMED = (
    *("model.", "algorithm.", "optimizer.name", "optimizer.custom_config", "env.normalize_"),
    *("sampler.rollout_fragment_length", "compile", "fast_path", "num_threads", "plugins"),
)
_OF_NO_CONSEQUENCE = "algorithm.gamma", "algorithm.gae_lambda", "algorithm.entropy_coeff"
_MINIBATCHES, _ROUNDS_OF_REPLAY = 4, 16
# The first iterations are recorded and compiled, and the fourth and the eighth are recorded again.
_UNTIMED, _TIMED = 4, 3


def job_to_train(
    config: Config,
    named: Collection[str],
    member: SweepMember | None = None,
    evaluates_on_request: bool = False,
) -> Job:
    take_place_under_torchrun(config, in_a_sweep=member is not None)
    machine = probe_machine(config.device, config.num_learners, member.seat if member else None)
    return job_on_the_faster_device(config, named, machine, evaluates_on_request)


def job_on_the_faster_device(
    config: Config, named: Collection[str], machine: Machine, evaluates_on_request: bool = False
) -> Job:
    prepare = partial(prepare_job, named=named, evaluates_on_request=evaluates_on_request)
    if config.device != "auto" or not machine.is_gpu:
        return prepare(config, machine=machine)
    try:
        return _prepared_on(_faster(config, machine, prepare), config, prepare)
    except UnusableGpuError as error:
        return _prepared_on(machine.without_its_gpu(error), config, prepare)


def _faster(config: Config, gpu: Machine, prepare: Callable[..., Job]) -> Machine:
    if why := _needs_the_gpu(config):
        is_gpu = True
    elif "device" in config.chosen:
        is_gpu, why = config.chosen["device"] != "cpu", "as when the run began"
    else:
        with closing(prepare(config, machine=gpu.on_the_cpu())) as job:
            is_gpu, why = _compare(job, gpu.on_the_cpu(), gpu)
    return replace(gpu, why_this_device=why) if is_gpu else gpu.on_the_cpu(why)


def _prepared_on(machine: Machine, config: Config, prepare: Callable[..., Job]) -> Job:
    chosen = config.chosen | {"device": "cuda" if machine.is_gpu else "cpu"}
    job = prepare(replace(config, chosen=chosen), machine=machine)
    with ExitStack() as on_failure:
        on_failure.callback(job.close)
        if machine.is_gpu:  # while there is still the CPU to fall back on
            with_sizes(job)
        on_failure.pop_all()
    return job


def with_sizes(job: Job) -> Job:
    """Return the job with a complete plan, from networks that are then thrown away."""
    from rlkit.models.sizes import build_networks  # it imports torch

    with OwnGenerators().active(), quiet_exit_as_failure():
        return build_networks(job)[0]


def _needs_the_gpu(config: Config) -> str | None:
    reasons = {
        "the env is made on the device": config.env.vectorize == "tensor",
        "there are several learners": config.num_learners > 1,
        f"precision={config.precision}": config.precision != "float32",
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _compare(job: Job, cpu: Machine, gpu: Machine) -> tuple[bool, str]:
    """Return whether the GPU is faster, and why that is thought."""
    trials = [(policy.spec.env, _trial_settings(job, policy)) for policy in job.trained_policies]
    path = cache_directory("devices") / _fingerprint(trials, gpu)
    try:
        on_cpu, on_gpu = map(float, json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        try:
            on_cpu = sum(_seconds(*trial, cpu) for trial in trials)
            with _blamed_on_the_gpu():
                on_gpu = sum(_seconds(*trial, gpu) for trial in trials)
        except UnusableGpuError:
            raise
        except RlkitError as error:  # if the fault is the run's own, the run will report it
            return True, f"it cannot be timed without its env: {str(error).splitlines()[0]}"
        with suppress(OSError, DiskError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps([on_cpu, on_gpu]).encode())
    times = f"{1e3 * on_cpu:.3g} ms on the CPU, and {1e3 * on_gpu:.3g} on the GPU"
    return on_gpu < on_cpu, f"a short iteration took {times}"


@contextmanager
def _blamed_on_the_gpu() -> Iterator[None]:
    """Around work that has just succeeded on the CPU."""
    try:
        yield
    except RlkitError:
        raise
    except RuntimeError as error:
        raise UnusableGpuError(str(error)) from None


def _trial_settings(job: Job, policy: PolicyJob) -> dict[str, Any]:
    """Return the keys of a run with this policy's updates and acting, in shorter iterations."""
    lanes, learning = job.plan.sampling.env_copies * policy.spec.seats, policy.plan.learning
    values = {k: x for k, x in values_of(policy.config).items() if k.startswith(_WHAT_IS_TIMED)}
    values = {k: x for k, x in values.items() if k not in _OF_NO_CONSEQUENCE}
    values |= {"sampler.num_envs_per_worker": lanes, "auto_defaults": False, "quiet": True}
    algorithm = policy.config.algorithm
    if isinstance(learning, LearningPlan):
        enough = max(_MINIBATCHES * learning.minibatch_size, lanes)
        return values | {"algorithm.train_batch_size": min(algorithm.train_batch_size, enough)}
    return values | {
        "algorithm.num_steps_sampled_before_learning_starts": 0,
        "algorithm.steps_per_iteration": _ROUNDS_OF_REPLAY * lanes,
        "algorithm.buffer_size": min(algorithm.buffer_size, 1000 * lanes),
        "algorithm.hindsight": None,
        "data.share": 0,
    }


def _fingerprint(trials: list[tuple[EnvInfo, dict[str, Any]]], gpu: Machine) -> str:
    import torch

    card = torch.cuda.get_device_name(gpu.device) if gpu.device != "cpu" else None
    work = [(env.observation_space, env.action_space, values) for env, values in trials]
    about = __version__, torch.__version__, card, gpu.cores, torch.get_num_threads(), work
    return hashlib.sha256(repr(about).encode()).hexdigest()


class _IdleEnv(gym.Env[Any, Any]):
    """An env that does nothing.

    It replaces the run's env, which may be slow or real, for timings.
    """

    def __init__(self, like: EnvInfo) -> None:
        self.observation_space, self.action_space = like.observation_space, like.action_space
        self._obs = example_observation(like, np.random.default_rng(0))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._obs, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._obs, 0.0, False, False, {}


def _seconds(env: EnvInfo, values: dict[str, Any], machine: Machine) -> float:
    from rlkit.learning.run import NoControls  # these import torch
    from rlkit.training.loop import TrainingLoop

    config, times = parse_config(values | {"env.id": partial(_IdleEnv, env)}), []
    with (
        OwnGenerators(machine.device).active(),
        closing(prepare_job(config, machine=machine)) as job,
        closing(TrainingLoop(job, NoControls(), Progress())) as loop,
        loop.threads.applied(),
    ):
        for _ in range(_UNTIMED + _TIMED):
            started = perf_counter()
            while not loop.iteration_is_over():
                loop.learn(loop.collect())
            loop.end_iteration()
            times.append(perf_counter() - started)
    loop.free()
    return median(times[_UNTIMED:])


def take_place_under_torchrun(config: Config, in_a_sweep: bool) -> None:
    """Join torchrun's group. Only the first learner returns from this, so only it makes an env."""
    if (launch := torchrun()) is None:
        return
    if config.num_learners == 1:
        logger.warning(
            f"torchrun started {launch.processes} processes, and each is training alone. "
            f"To train together, set num_learners={launch.processes}."
        )
    elif in_a_sweep:
        raise ConfigError("A sweep cannot run under torchrun. Start it directly.")
    elif launch.rank > 0 and launch.processes == config.num_learners:
        from rlkit.distributed.follower import follow

        follow(None, launch.rank, launch.processes, launch.local_rank)
        sys.exit(0)
