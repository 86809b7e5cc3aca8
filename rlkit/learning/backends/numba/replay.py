"""The updates of `dqn` and `sac` on the CPU kernel, for the built-in MLP."""

from typing import Any

import numpy as np
import torch

from rlkit.kernels import dqn, sac
from rlkit.learning.networks import Network, Target
from rlkit.learning.off_policy import Draw
from rlkit.learning.run import Run, learning_of
from rlkit.models.kernel_network import kernel_stack, scratch


class _OnTheKernel:
    def __init__(self, run: Run) -> None:
        self._config, self._learning = run.config.algorithm, learning_of(run)
        self._rows = self._learning.replay_plan.draw_rows
        self._optimizer = self._learning.optimizer
        self._policy = self._stack(self._learning.model.body, self._optimizer.parameters)
        self._gradient = self._optimizer.parameters.grad.numpy()
        self._deltas = scratch(len(self._policy.activations))

    def _stack(self, module: Any, flat: Any) -> Any:
        return kernel_stack(module, flat, self._learning.model.filter, self._rows)

    def _take(self, draw: Draw) -> dqn.Transitions:
        obs, next_obs = (
            x["obs"].numpy().reshape(self._rows, -1) for x in (draw.rows, draw.next_rows)
        )
        self._learning.rows_stepped += len(obs)
        self._learning.steps += 1
        rest = (x.numpy() for x in (draw.reward, draw.discount, draw.weight))
        return dqn.Transitions(obs, draw.rows["action"].numpy(), next_obs, *rest)


class DqnKernel(_OnTheKernel):
    def __init__(self, run: Run, target: Target) -> None:
        super().__init__(run)
        self._target = self._stack(target.module.body, target._flat)
        self._errors = torch.zeros(self._rows)

    def __call__(self, draw: Draw) -> dict[str, Any]:
        loss, q_mean = dqn.update(
            self._policy,
            self._target,
            self._optimizer.for_kernel(),
            self._gradient,
            self._deltas,
            self._take(draw),
            self._config.dueling,
            self._config.double_q,
            self._errors.numpy(),
        )
        draw.prioritize(self._errors)
        return {"loss/value": loss, "train/q_mean": q_mean}


class SacKernel(_OnTheKernel):
    def __init__(self, run: Run, critics: Network, targets: Target) -> None:
        super().__init__(run)
        self._critic_optimizer, self._follower = critics._optimizer, targets
        flat = self._critic_optimizer.parameters
        self._critics = tuple(self._stack(critic, flat) for critic in critics.module.children())
        self._targets = tuple(self._stack(c, targets._flat) for c in targets.module.children())
        self._for_critics = flat.grad.numpy(), scratch(len(self._critics[0].activations))

    def __call__(self, draw: Draw, alpha: float) -> dict[str, Any]:
        data, errors = self._take(draw), torch.zeros(self._rows)
        noise, next_noise = (torch.randn(data.action.shape).numpy() for _ in range(2))
        room = np.empty_like(data.action), np.empty_like(data.reward)
        trained = sac.Trained(self._critic_optimizer.for_kernel(), *self._for_critics)
        nets = self._policy, self._critics
        value_loss, q_mean = sac.update_critics(
            *nets, self._targets, trained, data, alpha, next_noise, *room, errors.numpy()
        )
        self._follower.follow(self._config.tau)
        draw.prioritize(errors)
        own = sac.Trained(self._optimizer.for_kernel(), self._gradient, self._deltas)
        policy_loss, entropy = sac.update_policy(
            *nets, own, trained.deltas, data.obs, alpha, noise, *room
        )
        return {
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "train/q_mean": q_mean,
            "train/entropy": entropy,
        }
