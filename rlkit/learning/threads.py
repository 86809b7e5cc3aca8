"""How many CPU threads a run gives to torch, to BLAS and to native programs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController

from rlkit.execution.host import threads
from rlkit.job import Job, PolicyJob
from rlkit.models.network import PolicyNetwork
from rlkit.planning.limits import multiplies_bf16, within_the_quota
from rlkit.planning.model import has_images
from rlkit.planning.replay import ReplayPlan

# An update of this size takes a core about 10 ms. torch's threads spin while they wait, so sharing
# out a smaller one gains little on an idle machine, and loses tenfold on a busy one.
_MULTIPLY_ADDS_WORTH_SHARING = 100_000_000
_MOST_NATIVE_THREADS = 8


class ThreadLimits:
    """Either torch or native programs get the threads, since each one's would slow the other's."""

    def __init__(self, job: Job, models: Mapping[str, PolicyNetwork]) -> None:
        asked, policies = job.config.num_threads, job.policies.values()
        cores = max(1, within_the_quota(torch.get_num_threads()) // job.config.num_learners)
        is_native = all(policy.plan.paths.learner == "native" for policy in job.trained_policies)
        has_convolutions = any(has_images(p.config.model, p.spec.env) for p in policies)
        is_large = has_convolutions or any(_is_large(p, models[p.name]) for p in policies)
        self._for_eager = (cores if is_large else 1) if asked == "auto" else asked
        self._torch, self._native = self._for_eager, 1
        is_in_onednn = is_large and job.config.precision == "bf16" and multiplies_bf16()
        if is_native and not is_in_onednn:
            self._torch = 1
            self._native = min(cores, _MOST_NATIVE_THREADS) if asked == "auto" else asked
        self._pools = ThreadpoolController()  # finding the libraries takes milliseconds

    def leave_to_torch(self) -> None:
        """Call this inside `applied`, once a learner has turned out to run eagerly."""
        self._torch, self._native = self._for_eager, 1
        torch.set_num_threads(self._torch)

    @contextmanager
    def applied(self) -> Iterator[None]:
        with (
            threads(self._torch, self._native),
            self._pools.limit(limits=self._torch, user_api="blas"),
        ):
            yield


def _is_large(policy: PolicyJob, model: PolicyNetwork) -> bool:
    learning = policy.plan.learning
    rows = learning.draw_rows if isinstance(learning, ReplayPlan) else learning.minibatch_size
    return rows * sum(x.numel() for x in model.parameters()) >= _MULTIPLY_ADDS_WORTH_SHARING
