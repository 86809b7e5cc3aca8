"""PPO's step for a custom encoder on the CPU: autograd up to its features, then the kernel."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from rlkit.data.epochs import Epoch, TrainingData
from rlkit.kernels import ppo, ppo_loss
from rlkit.learning.backends.numba.ppo import PpoKernelBase, kernel_rows
from rlkit.learning.device_batch import DeviceBatch
from rlkit.learning.metric_sums import Totals
from rlkit.models.kernel_network import kernel_heads, scratch

if TYPE_CHECKING:
    from rlkit.learning.on_policy import OnPolicyLearner


class PpoHeadsKernel(PpoKernelBase):
    def __init__(self, learner: "OnPolicyLearner") -> None:
        super().__init__(learner)
        self._model, size = learner.model, learner.plan.minibatch_size
        # On a small dense layer's GELU, it spends as long again as the arithmetic takes. The switch
        # is the whole process's, so a thread that samples would feel it.
        config, modules = learner.policy.config, list(self._model.modules())
        is_dense = all(x.ndim < 3 for x in self._model.parameters())
        is_dense &= not any(isinstance(module, torch.nn.RNNBase) for module in modules)
        self._gains_by_onednn = not is_dense or config.precision == "bf16" or config.sampler.overlap
        self._net = kernel_heads(self._model, size)
        self._deltas = scratch(len(self._net.activations))
        self._work = scratch(*ppo_loss.work_shape(self._net))
        self._features, self._slopes = (
            [
                torch.from_numpy(room[head["input"] :][: size * head["fan_in"]]).view(size, -1)
                for head in self._net.layers
            ]
            for room in (self._net.activations, self._deltas)
        )

    def load(self, data: TrainingData) -> None:
        self._rows = kernel_rows(data, self._masks)
        inputs = {name: data.columns[name] for name in ("obs", "age")}
        self._batch = DeviceBatch(self._model, TrainingData(inputs, data.lookups))

    def run_epoch(self, epoch: Epoch) -> Totals:
        before, onednn = torch.backends.mkldnn.enabled, cast(Any, torch.backends.mkldnn)
        onednn.enabled = before and self._gains_by_onednn
        try:
            return self._run_epoch(epoch)
        finally:
            onednn.enabled = before

    def _masks(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """All that the kernel reads of the observations."""
        codec = self._model.filter.codec
        return np.array(codec.float_region(columns["obs"])[:, : codec.mask_size], np.float32)

    def _run_epoch(self, epoch: Epoch) -> Totals:
        objective = self._objective(epoch)
        order, totals = np.asarray(epoch.order), np.zeros(1, ppo_loss.TOTALS)[0]
        for start, end in pairwise(epoch.bounds.tolist()):
            rows = order[start:end]
            both = self._model.features(self._batch.gather(torch.from_numpy(rows)))
            for features, room in zip(both, self._features, strict=True):
                room[: len(rows)] = features.detach()
            ppo.differentiate_heads(
                self._net,
                objective,
                self._rows,
                rows,
                self._work,
                self._deltas,
                self._gradient,
                totals,
            )
            if both[0].requires_grad:  # it does not if the encoder has nothing to train
                torch.autograd.backward(both, [slopes[: len(rows)] for slopes in self._slopes])
            totals["grad_norm"] += self._optimizer.step().item()
            totals["updates"] += 1
        return self._totals(totals)
