"""PPO's step on the CPU kernel: one call for each epoch, or two side by side."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.data.views import mask_name
from rlkit.kernels import ppo, ppo_loss
from rlkit.kernels.barrier import LINE
from rlkit.learning.backends.numba.second_core import SecondCore
from rlkit.learning.metric_sums import Totals
from rlkit.models.kernel_network import KernelNetwork, scratch

if TYPE_CHECKING:
    from rlkit.learning.on_policy import OnPolicyLearner

_PER_ROW = {
    "policy_loss": "loss/policy",
    "value_loss": "loss/value",
    "entropy": "train/entropy",
    "kl": "train/kl",
    "clipped": "train/clip_fraction",
}


def kernel_rows(
    data: TrainingData, inputs: Callable[[Any], np.ndarray], views: Collection[str] = ()
) -> ppo_loss.Rows:
    """`inputs` makes the kernel's observations, of the stored ones and these views."""
    obs, action, *rest = (np.asarray(data.columns[name]) for name in ppo_loss.Rows._fields)
    lookups = {name: x for name, x in data.lookups.items() if name in views}
    viewed = {name: lookup.gather() for name, lookup in lookups.items()}
    viewed |= {mask_name(name): lookup.mask for name, lookup in lookups.items()}
    return ppo_loss.Rows(
        inputs({"obs": obs} | viewed),
        action.astype(np.float32).reshape(len(obs), -1),
        *(column.astype(np.float32, copy=False) for column in rest),
    )


class PpoKernelBase:
    """Translates between PPO and the kernel's loss."""

    columns: Collection[str] | None = ppo_loss.Rows._fields

    def __init__(self, learner: "OnPolicyLearner") -> None:
        self._algorithm, self._optimizer = learner.algorithm, learner.networks.optimizer
        self._gradient = self._optimizer.parameters.grad.numpy()
        self.updates = 0

    def _objective(self, epoch: Epoch) -> ppo_loss.Objective:
        config = self._algorithm.config
        return ppo_loss.Objective(
            clip_param=np.float32(config.clip_param),
            vf_clip_range=np.float32(config.vf_clip_range or math.inf),
            vf_loss_coeff=np.float32(config.vf_loss_coeff),
            entropy_coeff=np.float32(self._algorithm.entropy_coeff.item()),
            kl_coeff=np.float32(self._algorithm.kl_coeff.item()),
            row_weight=np.float32(epoch.row_weight),
        )

    def _totals(self, record: Any) -> Totals:
        sums = dict(zip(record.dtype.names, record.item(), strict=True))
        rows, updates = int(sums["rows"]), int(sums["updates"])
        self.updates += updates
        means = {metric: sums[field] / rows for field, metric in _PER_ROW.items()}
        means["train/grad_norm"] = sums["grad_norm"] / updates
        return Totals(rows, updates, means, sums["logp_error"])


class PpoKernel(PpoKernelBase):
    """The policy and the value function may take a core each, to the same result."""

    def __init__(self, learner: "OnPolicyLearner") -> None:
        super().__init__(learner)
        self._length = learner.plan.sequence_length
        self._network = KernelNetwork(learner.model, self._length or 1)
        net = self._network.net
        size = len(net.activations)
        own = {name: getattr(net, name).copy() for name in ("tile", "keep", "states")}
        self._nets = net, net._replace(activations=scratch(size), **own)
        self._deltas = scratch(size), scratch(size)
        self._work = [scratch(*ppo_loss.work_shape(net)) for net in self._nets]
        self._second_core = SecondCore(learner.policy.plan.paths.paired)

    def load(self, data: TrainingData) -> None:
        self._network.refresh()
        self._step = self._optimizer.for_kernel()
        inputs = self._network.inputs
        self._rows, self._chunks = kernel_rows(data, inputs, inputs.views), None
        if data.chunks is not None and data.state is not None:
            age = np.asarray(data.columns["age"])
            self._chunks = ppo.Chunks(data.chunks, data.state.gather(), age)

    def run_epoch(self, epoch: Epoch) -> Totals:
        objective, shared = self._objective(epoch), ppo.Shared(self._gradient, np.zeros(2 * LINE))
        run = partial(self._run, objective, np.asarray(epoch.order), epoch.bounds, shared)
        totals, *value_side = self._second_core.run(run, epoch.sizes.sum())
        if value_side:
            totals["value_loss"] = value_side[0]["value_loss"]
        self._step.steps[0] += totals["updates"]
        return self._totals(totals)

    def _run(
        self,
        objective: ppo_loss.Objective,
        order: np.ndarray,
        bounds: np.ndarray,
        shared: ppo.Shared,
        counts: np.ndarray,
        side: int,
    ) -> Any:
        totals, own = np.zeros(1, ppo_loss.TOTALS)[0], side == ppo_loss.VALUE
        data = self._rows, self._chunks, self._length, order, bounds
        room = self._work[own], self._deltas[own], shared, totals
        ppo.run_epoch(self._nets[own], self._step, objective, *data, *room, counts, side)
        return totals
