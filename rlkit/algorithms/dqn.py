"""Deep Q-learning (Mnih et al., 2015), with double Q-values (arXiv:1509.06461)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from rlkit.learning.backends.numba.replay import DqnKernel
from rlkit.learning.off_policy import Draw
from rlkit.learning.run import Run, learning_of


class DQN:
    def __init__(self, run: Run) -> None:
        self._run, self._config = run, run.config.algorithm
        self._target = run.add_target("target", run.model)
        self._updates = 0
        on_kernel = learning_of(run).plan.paths.learner == "kernel"
        self._step = DqnKernel(run, self._target) if on_kernel else self._step_by_autograd

    def update(self, draw: Draw) -> dict[str, Any]:
        metrics = self._step(draw)
        self._updates += 1
        if self._updates % self._config.target_update_interval == 0:
            self._target.follow()
        return metrics

    def _step_by_autograd(self, draw: Draw) -> dict[str, Any]:
        """The Huber loss between Q(s, a) and reward + discount * Q_target(s', best action)."""
        run, config = self._run, self._config
        with torch.no_grad():
            later = self._target(draw.next_rows)
            next_value = later.value
            if config.double_q:
                best = run.model(draw.next_rows).distribution.mode()
                next_value = _chosen(later.distribution.params, best)
            target = draw.reward.addcmul(draw.discount, next_value)
        now = run.minibatch(draw.rows)
        value = _chosen(now.distribution.params, draw.rows["action"])
        loss = draw.weight * smooth_l1_loss(value, target, reduction="none")
        run.step(now, loss)
        draw.prioritize(value.detach() - target)
        return {"loss/value": loss.detach().mean(), "train/q_mean": value.detach().mean()}

    def state_dict(self) -> dict[str, int]:
        return {"updates": self._updates}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._updates = state["updates"]


def _chosen(q: Tensor, action: Tensor) -> Tensor:
    return q.gather(1, action[:, None]).squeeze(1)
