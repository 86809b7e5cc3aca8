"""Soft actor-critic, with its temperature tuned to a target entropy (arXiv:1812.05905)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlkit.algorithms.replaying import Draw
from rlkit.algorithms.run import Run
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
        self._temperature = run.add_network("temperature", log_alpha)
        self._log_alpha = log_alpha[0]

    def update(self, draw: Draw) -> dict[str, Tensor]:
        """Three losses, where Q is the lesser of two critics and a' and a~ are fresh samples:

        critics      (Q_i(s, a) - reward - discount * (Q_target(s', a') - alpha log pi(a')))^2 / 2
        policy       alpha log pi(a~) - Q(s, a~)
        temperature  -log(alpha) * (log pi(a~) + target entropy)
        """
        run, config = self._run, self._config
        now, inputs = run.minibatch(draw.rows), run.inputs(draw.rows)
        assert isinstance(now.distribution, Squashed)
        action, logp = now.distribution.rsample()
        with torch.no_grad():
            alpha = self._log_alpha.exp()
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

        entropy = -logp.detach().mean()
        wanted = -action.shape[1] if config.target_entropy == "auto" else config.target_entropy
        self._temperature.step(self._log_alpha * (entropy - wanted))
        return {
            "loss/policy": policy_loss.detach().mean(),
            "loss/value": value_loss.detach().mean(),
            "train/q_mean": values.detach().mean(),
            "train/entropy": entropy,
            "train/alpha": alpha,
        }
