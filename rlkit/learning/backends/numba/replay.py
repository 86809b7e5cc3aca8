"""The steps of DQN and SAC on the CPU kernel, for the built-in MLP."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rlkit.kernels import dqn, sac
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Draw
from rlkit.models.kernel_network import kernel_stack, scratch

if TYPE_CHECKING:
    from rlkit.learning.off_policy import OffPolicyLearner


class _ReplayKernel(ABC):
    def __init__(self, learner: "OffPolicyLearner") -> None:
        self._algorithm, self._config = learner.algorithm, learner.policy.config.algorithm
        self._filter, self._rows = learner.model.filter, learner.plan.draw_rows
        self._optimizer = learner.networks.optimizer
        self._policy = self._stack(learner.model.body, self._optimizer.parameters)
        self._gradient = self._optimizer.parameters.grad.numpy()
        self._deltas = scratch(len(self._policy.activations))
        self._errors = np.zeros(self._rows, np.float32)
        self._sums: Counter[str] = Counter()
        self.updates = 0

    def run_draw(self, draw: Draw) -> None:
        obs, next_obs = (
            x["obs"].numpy().reshape(self._rows, -1) for x in (draw.rows, draw.next_rows)
        )
        rest = (x.numpy() for x in (draw.reward, draw.discount, draw.weight))
        self.updates += 1
        self._errors.fill(0)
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
        return kernel_stack(module, flat, self._filter, self._rows)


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
    def __init__(self, learner: "OffPolicyLearner") -> None:
        super().__init__(learner)
        critics, targets = self._algorithm.critics, self._algorithm.targets
        self._critic_optimizer = critics._optimizer
        self._temperature = self._algorithm.log_alpha._optimizer
        flat = self._critic_optimizer.parameters
        self._critics = tuple(self._stack(critic, flat) for critic in critics.module.children())
        self._targets = tuple(self._stack(c, targets._flat) for c in targets.module.children())
        self._for_critics = flat.grad.numpy(), scratch(len(self._critics[0].activations))

    def _step(self, data: dqn.Transitions) -> dict[str, float]:
        alpha = self._temperature.parameters.data[0].exp().item()
        noise, next_noise = (torch.randn(data.action.shape).numpy() for _ in range(2))
        room = np.empty_like(data.action), np.empty_like(data.reward)
        trained = sac.Trained(self._critic_optimizer.for_kernel(), *self._for_critics)
        nets = self._policy, self._critics
        value_loss, q_mean = sac.update_critics(
            *nets, self._targets, trained, data, alpha, next_noise, *room, self._errors
        )
        self._algorithm.targets.follow(self._config.tau)
        own = sac.Trained(self._optimizer.for_kernel(), self._gradient, self._deltas)
        policy_loss, entropy = sac.update_policy(
            *nets, own, trained.deltas, data.obs, alpha, noise, *room
        )
        wanted = self._algorithm.target_entropy(data.action.shape[1])
        self._temperature.parameters.grad[0] = entropy - wanted
        self._temperature.step()
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/q_mean": q_mean,
            "train/entropy": entropy,
            "train/alpha": alpha,
        }
