"""The first learner's side of `num_learners`: starting the others, or meeting those of torchrun.

The first learner samples, postprocesses, logs and saves, so every statistic is over the whole
batch. It sends each batch to the others with all that its update depends on. They keep no state.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, Store

from rlkit.errors import ConfigError
from rlkit.job import Job
from rlkit.learning.group import DistributedLearnerGroup, LearnerGroup, LearnerLostError
from rlkit.planning.machine import torchrun
from rlkit.processes import environment, start_python

# The others wait for as long as sampling takes. Within an update, nobody should wait long.
_MESSAGE_TIMEOUT, _TENSOR_TIMEOUT = timedelta(days=30), timedelta(minutes=2)
_EXIT_GRACE_S = 2
_LOOPBACK = {"linux": "lo", "darwin": "lo0"}
NCCL_RAISES = {"TORCH_NCCL_BLOCKING_WAIT": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
"""By default a lost learner makes NCCL's watchdog abort the process, before it can save."""


@contextmanager
def leading(job: Job) -> Iterator[LearnerGroup]:
    count = job.config.num_learners
    if count == 1:
        yield LearnerGroup()
        return
    if dist.is_initialized():
        raise ConfigError(
            f"num_learners={count}: torch.distributed is already in use in this process, which "
            "can have one group of learners at a time. Close the other Trainer first."
        )
    packed = job.pickled("num_learners", with_losses=True)
    with ExitStack() as stack:
        store = None if torchrun() else stack.enter_context(_started_followers(count))
        stack.enter_context(messages(store, 0, count))
        dist.broadcast_object_list([packed])
        group = tensor_group(job.plan.paths.device)
        try:
            yield group
        finally:
            with suppress(LearnerLostError):
                group.broadcast(None)


@contextmanager
def messages(store: Store | None, rank: int, count: int) -> Iterator[None]:
    """Join the default process group. With no `store`, torchrun's variables say where it is."""
    loopback = _LOOPBACK.get(sys.platform)
    local = {"GLOO_SOCKET_IFNAME": loopback} if store and loopback else {}
    with environment(local):
        dist.init_process_group(
            "gloo", store=store, rank=rank, world_size=count, timeout=_MESSAGE_TIMEOUT
        )
        try:
            yield
        finally:
            dist.destroy_process_group()


def tensor_group(device: str) -> DistributedLearnerGroup:
    if device != "cpu":
        torch.cuda.set_device(torch.device(device).index or 0)
    backend = "gloo" if device == "cpu" else "nccl"
    with environment(NCCL_RAISES):
        return DistributedLearnerGroup(dist.new_group(backend=backend, timeout=_TENSOR_TIMEOUT))


@contextmanager
def _started_followers(count: int) -> Iterator[Store]:
    followers: list[subprocess.Popen[bytes]] = []
    with TemporaryDirectory(prefix="rlkit-learners-") as directory:
        store = FileStore(path := f"{directory}/store", -1)
        try:
            for rank in range(1, count):
                followers.append(_start(path, rank, count))
            while not store.check([f"ready {rank}" for rank in range(1, count)]):
                if any(follower.poll() is not None for follower in followers):
                    raise LearnerLostError("A learner died while starting. Its error is above.")
                time.sleep(0.02)
            yield store
        finally:
            deadline = time.monotonic() + _EXIT_GRACE_S
            for follower in followers:
                with suppress(subprocess.TimeoutExpired):
                    follower.wait(max(0, deadline - time.monotonic()))
                follower.kill()
                follower.wait()


def _start(store: str, rank: int, count: int) -> subprocess.Popen[bytes]:
    """Start the other learners. Repeating the command would run every job of a sweep again."""
    arguments = "-m", "rlkit.distributed.follower", store, rank, count, os.getpid()
    process = start_python(*arguments, stdin=subprocess.PIPE)
    assert process.stdin is not None
    with process.stdin:
        pickle.dump(sys.path, process.stdin)
    return process
