"""The steps of DQN and SAC on the CPU kernel, for the built-in MLP."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rlkit.kernels import dqn, sac
from rlkit.kernels.barrier import LINE
from rlkit.learning.backends.numba.second_core import SecondCore
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Draw
from rlkit.models.kernel_inputs import KernelInputs
from rlkit.models.kernel_network import kernel_stack, scratch

if TYPE_CHECKING:
    from rlkit.learning.off_policy import OffPolicyLearner


class _ReplayKernel(ABC):
    def __init__(self, learner: "OffPolicyLearner") -> None:
        self._algorithm, self._config = learner.algorithm, learner.policy.config.algorithm
        self._inputs, self._rows = KernelInputs(learner.model), learner.plan.draw_rows
        self._optimizer = learner.networks.optimizer
        self._policy = self._stack(learner.model.body, self._optimizer.parameters)
        self._gradient = self._optimizer.parameters.grad.numpy()
        self._deltas = scratch(len(self._policy.activations))
        self._errors = np.zeros(self._rows, np.float32)
        self._sums: Counter[str] = Counter()
        self.updates = 0

    def run_draw(self, draw: Draw) -> None:
        self._inputs.refresh()
        obs, next_obs = self._inputs(draw.rows), self._inputs(draw.next_rows)
        rest = (x.numpy() for x in (draw.reward, draw.discount, draw.weight))
        self.updates += 1
        metrics = self._step(dqn.Transitions(obs, draw.rows["action"].numpy(), next_obs, *rest))
        self._sums.update(metrics | {"rows": len(obs), "updates": 1})
        draw.prioritize(torch.from_numpy(self._errors))

    def take_totals(self) -> Totals:
        sums, self._sums = self._sums, Counter()
        rows, updates = sums.pop("rows", 0), sums.pop("updates", 0)
        return Totals(rows, updates, {name: total / updates for name, total in sums.items()})

    @abstractmethod
    def _step(self, data: dqn.Transitions) -> dict[str, float]:
        """Fill in each row's error, and return the metrics."""

    def _stack(self, module: Any, flat: Any) -> Any:
        return kernel_stack(module, flat, self._inputs, self._rows)


class DqnKernel(_ReplayKernel):
    def __init__(self, learner: "OffPolicyLearner") -> None:
        super().__init__(learner)
        target = self._algorithm.target
        self._target = self._stack(target.module.body, target._flat)

    def _step(self, data: dqn.Transitions) -> dict[str, float]:
        loss, q_mean = dqn.update(
            self._policy,
            self._target,
            self._optimizer.for_kernel(),
            self._gradient,
            self._deltas,
            data,
            self._config.dueling,
            self._config.double_q,
            self._errors,
        )
        if self._algorithm.phase(self.updates):
            self._algorithm.target.follow()
        return {"loss/value": loss, "train/q_mean": q_mean}


class SacKernel(_ReplayKernel):
    """Each critic may take a core, to the same result."""

    def __init__(self, learner: "OffPolicyLearner") -> None:
        super().__init__(learner)
        algorithm, width = self._algorithm, learner.model.action_codec.width
        self._critic_optimizer = algorithm.critics._optimizer
        self._temperature = algorithm.log_alpha._optimizer
        self._sums_by_side = np.zeros((2, LINE))
        self._sides = self._side(learner, 0), self._side(learner, 1)
        self._noise = torch.zeros(2, self._rows, width)
        room = scratch(2, self._rows, width), scratch(2, self._rows)
        self._samples = sac.Samples(self._noise.numpy(), *room)
        self._log_alpha = self._temperature.parameters.data.numpy()
        self._second_core = SecondCore(learner.policy.plan.paths.paired)

    def _side(self, learner: "OffPolicyLearner", side: int) -> sac.Side:
        critics, targets = self._algorithm.critics, self._algorithm.targets
        critic = self._stack(critics.module[side], self._critic_optimizer.parameters)
        return sac.Side(
            policy=self._stack(learner.model.body, self._optimizer.parameters),
            policy_deltas=scratch(len(self._deltas)),
            policy_gradient=scratch(len(self._gradient)) if side else self._gradient,
            critic=critic,
            critic_deltas=scratch(len(critic.activations)),
            target=self._stack(targets.module[side], targets._flat),
            errors=scratch(self._rows) if side else self._errors,
            sums=self._sums_by_side[side],
        )

    def _step(self, data: dqn.Transitions) -> dict[str, float]:
        for noise in self._noise:  # in the order of the algorithm's two samples
            noise.normal_()
        critics, temperature = self._critic_optimizer, self._temperature
        optimizers = sac.Optimizers(
            *(self._optimizer.for_kernel(), critics.for_kernel(), critics.parameters.grad.numpy()),
            *(temperature.for_kernel(), self._log_alpha, temperature.parameters.grad.numpy()),
        )
        alpha = math.exp(self._log_alpha[0])
        numbers = self._config.tau, float(self._algorithm.target_entropy(data.action.shape[1]))
        update = partial(sac.update, self._sides, optimizers, data, self._samples, *numbers)
        self._second_core.run(update, self._rows)
        self._errors += self._sides[1].errors
        sums = self._sums_by_side.sum(0).tolist()
        return {
            "loss/policy": sums[sac.POLICY_LOSS],
            "loss/value": sums[sac.VALUE_LOSS],
            "train/q_mean": sums[sac.Q_MEAN],
            "train/entropy": sums[sac.ENTROPY],
            "train/alpha": alpha,
        }
