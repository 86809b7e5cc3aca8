"""How many CPU threads torch and BLAS get."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController

from rlkit.job import Job, PolicyJob
from rlkit.models.network import PolicyNetwork
from rlkit.planning.model import has_images
from rlkit.planning.replay import ReplayPlan

# An update of this size takes a core about 10 ms. Threads spin while they wait for each other, so
# sharing out a smaller one gains little on an idle machine, and loses tenfold on a busy one.
_MULTIPLY_ADDS_WORTH_SHARING = 100_000_000


class ThreadLimits:
    def __init__(self, job: Job, models: Mapping[str, PolicyNetwork]) -> None:
        count, paths = job.config.num_threads, [p.plan.paths for p in job.trained_policies]
        if all(each.paired for each in paths):  # the kernel has the second thread
            count = 1
        elif count == "auto":
            is_large = any(_is_worth_sharing(p, models[p.name]) for p in job.policies.values())
            count = max(1, torch.get_num_threads() // job.config.num_learners) if is_large else 1
        # Idle threads of torch's would slow down the BLAS of kernels.
        torch_is_idle = not job.callbacks and all(
            each.plan.paths.learner == "kernel" for each in job.trained_policies
        )
        self._torch, self._blas = 1 if torch_is_idle else count, count
        self._pools = ThreadpoolController()  # finding the libraries takes milliseconds

    @contextmanager
    def applied(self) -> Iterator[None]:
        with torch_threads(self._torch), self._pools.limit(limits=self._blas, user_api="blas"):
            yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _is_worth_sharing(policy: PolicyJob, model: PolicyNetwork) -> bool:
    if has_images(policy.config.model, policy.spec.env):  # convolutions reuse each weight
        return True
    learning = policy.plan.learning
    rows = learning.draw_rows if isinstance(learning, ReplayPlan) else learning.minibatch_size
    return rows * sum(x.numel() for x in model.parameters()) >= _MULTIPLY_ADDS_WORTH_SHARING
