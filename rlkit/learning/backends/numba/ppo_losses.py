"""PPO's step with added losses: the kernel forward and backward, and autograd on the heads."""

from collections.abc import Collection
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.errors import warn_once
from rlkit.kernels import ppo, ppo_loss
from rlkit.kernels.acting import ILLEGAL_LOGIT
from rlkit.learning.backends.eager import EagerEpochs
from rlkit.learning.backends.numba.ppo import PpoKernelBase, kernel_rows
from rlkit.learning.device_batch import DeviceBatch
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Minibatch
from rlkit.models.kernel_network import KernelNetwork, scratch

if TYPE_CHECKING:
    from rlkit.learning.on_policy import OnPolicyLearner


class PpoLossesKernel(PpoKernelBase):
    """A loss that reaches behind the heads in any other way than by calling the model runs eagerly.

    That is one that differentiates the heads itself.
    """

    columns: Collection[str] | None = None

    def __init__(self, learner: "OnPolicyLearner") -> None:
        super().__init__(learner)
        self._learner, self._model = learner, learner.model
        size = learner.plan.minibatch_size
        self._network = KernelNetwork(self._model, least_rows=size)
        net = self._net = self._network.net
        self._deltas, self._work = scratch(len(net.activations)), scratch(*ppo_loss.work_shape(net))
        self._eager: EagerEpochs | None = None

    def load(self, data: TrainingData) -> None:
        self._data = data
        if self._eager is not None:
            self._eager.load(data)
            return
        self._network.refresh()
        self._step = self._optimizer.for_kernel()
        self._rows = kernel_rows(data, self._network.inputs, self._network.inputs.views)
        self._batch = DeviceBatch(self._model, data)

    def run_epoch(self, epoch: Epoch) -> Totals:
        if self._eager is not None:
            return self._eager.run_epoch(epoch)
        order, totals = np.asarray(epoch.order), np.zeros(1, ppo_loss.TOTALS)[0]
        shared = self._net, self._step, self._objective(epoch), self._rows
        room = self._work, self._deltas, self._gradient
        self._learner.networks.weights.value = epoch.row_weight
        for start, end in pairwise(epoch.bounds.tolist()):
            rows = order[start:end]
            ppo.forward_minibatch(self._net, self._rows.obs, rows)
            try:
                added = self._differentiate(rows)
            except RuntimeError as error:
                if start or "not have been used in the graph" not in str(error):
                    raise
                self._give_way("a loss differentiates the model itself")
                self.load(self._data)
                return self.run_epoch(epoch)
            at_outputs, at_value, at_features = added
            ppo.finish_minibatch(*shared, rows, at_outputs, at_value, at_features, *room, totals)
        return self._totals(totals)

    def _differentiate(self, index: np.ndarray) -> list[np.ndarray]:
        """The added losses' gradient at the policy's outputs, the value and its features."""
        net, learner, body, count = self._net, self._learner, self._model.body, len(index)
        policy, critic = net.layers[net.policy_head], net.layers[-1]
        heads = outputs, value, features = (
            self._leaf(policy["output"], count, policy["fan_out"]),
            self._leaf(critic["output"], count),
            self._leaf(critic["input"], count, critic["fan_in"]),
        )
        rows: Any = self._batch.gather(torch.from_numpy(index))
        params = outputs
        if net.mask_size:
            params = params.where(self._model.filter.legal_actions(rows["obs"]), ILLEGAL_LOGIT)
        if isinstance(body.log_std, Tensor):
            params = torch.cat([params, body.log_std.expand(count, -1)], 1)
        minibatch = Minibatch(rows, body.distribution(params), value, features=features)
        learner.networks.weights.rows = count
        loss = learner.extra_losses.total(minibatch, learner.run)
        joining = learner.extra_losses.parameters.joining
        if loss is not None and loss.requires_grad:
            loss.backward(learner.networks.weights.like(loss))
        learner.networks.step_followers(joining)
        return [_NOTHING if x.grad is None else x.grad.contiguous().view(-1).numpy() for x in heads]

    def _leaf(self, offset: int, *shape: int) -> Tensor:
        """A copy, since a callback may keep it."""
        values = self._net.activations[offset : offset + shape[0] * (shape[1:] or (1,))[0]]
        return torch.from_numpy(values.reshape(shape).copy()).requires_grad_()

    def _give_way(self, why: str) -> None:
        if self._eager is None:
            warn_once(f"Notice: {why}, which the kernel cannot serve. Using eager torch.")
            self._eager = EagerEpochs(self._learner)


_NOTHING = np.empty(0, np.float32)
