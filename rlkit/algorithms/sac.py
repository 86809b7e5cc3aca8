"""Soft actor-critic, with its temperature tuned to a target entropy (arXiv:1812.05905)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.learning.backends.numba.replay import SacKernel
from rlkit.learning.off_policy import Draw
from rlkit.learning.run import Run, learning_of
from rlkit.models.exploration import Squashed


class _Twins(nn.ModuleList):
    def forward(self, inputs: Mapping[str, Any], action: Tensor) -> Tensor:
        """[2, rows]"""
        return torch.stack([critic(inputs, action) for critic in self])


class SAC:
    def __init__(self, run: Run) -> None:
        self._run, self._config = run, run.config.algorithm
        self._critics = run.add_network("critics", _Twins([run.make_critic(), run.make_critic()]))
        self._targets = run.add_target("targets", self._critics)
        log_alpha = nn.ParameterList([torch.tensor(math.log(self._config.initial_alpha))])
        self._temperature = run.add_network("temperature", log_alpha)._optimizer
        self._log_alpha = log_alpha[0]
        self._kernel = None
        if learning_of(run).plan.paths.learner == "kernel":
            self._kernel = SacKernel(run, self._critics, self._targets)

    def update(self, draw: Draw) -> dict[str, Any]:
        """The temperature's loss is log(alpha) * (entropy - target entropy)."""
        alpha, wanted = self._log_alpha.detach().exp(), self._config.target_entropy
        metrics = (
            self._kernel(draw, alpha.item()) if self._kernel else self._by_autograd(draw, alpha)
        )
        wanted = -draw.rows["action"].shape[1] if wanted == "auto" else wanted
        self._temperature.parameters.grad[0] = metrics["train/entropy"] - wanted
        self._temperature.step()
        return metrics | {"train/alpha": alpha}

    def _by_autograd(self, draw: Draw, alpha: Tensor) -> dict[str, Any]:
        """Two losses, where Q is the lesser of two critics and a' and a~ are fresh samples:

        critics  (Q_i(s, a) - reward - discount * (Q_target(s', a') - alpha log pi(a')))^2 / 2
        policy   alpha log pi(a~) - Q(s, a~)
        """
        run, config = self._run, self._config
        now, inputs = run.minibatch(draw.rows), run.inputs(draw.rows)
        assert isinstance(now.distribution, Squashed)
        action, logp = now.distribution.rsample()
        with torch.no_grad():
            next_action, next_logp = run.model(draw.next_rows).distribution.rsample()
            next_value = self._targets(run.inputs(draw.next_rows), next_action).amin(0)
            target = draw.reward.addcmul(draw.discount, next_value - alpha * next_logp)

        values = self._critics(inputs, draw.rows["action"])
        errors = values - target
        value_loss = draw.weight * errors.square().mean(0)
        self._critics.step(value_loss)
        self._targets.follow(config.tau)
        draw.prioritize(errors.detach().abs().mean(0))

        with self._critics.held():
            policy_loss = alpha * logp - self._critics(inputs, action).amin(0)
        run.step(now, policy_loss)
        return {
            "loss/policy": policy_loss.detach().mean(),
            "loss/value": value_loss.detach().mean(),
            "train/q_mean": values.detach().mean(),
            "train/entropy": -logp.detach().mean(),
        }
