"""How many CPU threads a run gives to torch, to BLAS and to native programs."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController

from rlkit.config.schema import Config
from rlkit.execution.host import threads
from rlkit.job import PolicyJob
from rlkit.planning.limits import multiplies_bf16, within_the_quota
from rlkit.planning.model import has_images
from rlkit.planning.replay import ReplayPlan

# An update of this size takes a core about 10 ms. torch's threads spin while they wait, so sharing
# out a smaller one gains little on an idle machine, and loses tenfold on a busy one.
_MULTIPLY_ADDS_WORTH_SHARING = 100_000_000
_MOST_NATIVE_THREADS = 8


class ThreadLimits:
    """Either torch or native programs get the threads, since each one's would slow the other's."""

    def __init__(self, config: Config, policies: Collection[PolicyJob]) -> None:
        asked, trained = config.num_threads, [each for each in policies if not each.spec.frozen]
        cores = max(1, within_the_quota(torch.get_num_threads()) // config.num_learners)
        is_native = all(policy.plan.paths.learner == "native" for policy in trained)
        has_convolutions = any(has_images(p.config.model, p.spec.env) for p in policies)
        is_large = has_convolutions or any(map(_is_large, policies))
        self._for_eager = (cores if is_large else 1) if asked == "auto" else asked
        self._torch, self._native = self._for_eager, 1
        is_in_onednn = is_large and config.precision == "bf16" and multiplies_bf16()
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


def _is_large(policy: PolicyJob) -> bool:
    learning = policy.plan.learning
    rows = learning.draw_rows if isinstance(learning, ReplayPlan) else learning.minibatch_size
    return rows * policy.plan.network.parameters >= _MULTIPLY_ADDS_WORTH_SHARING
