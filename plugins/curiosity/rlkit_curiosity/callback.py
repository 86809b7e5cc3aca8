"""Random network distillation (Burda et al., arXiv:1810.12894).

A predictor learns to imitate a fixed random network on the observations that the agent meets.
Where it still gets the answer wrong, the agent has seldom been, and earns a bonus for going.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import nn

import rlkit

_INPUT_LIMIT = 5.0


def _mlp(widths: Sequence[int]) -> nn.Module:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Curiosity:
    """A callback that adds a reward for observations that a predictor has not yet learned."""

    views = MappingProxyType({"next_obs": rlkit.View("obs", +1)})

    def __init__(
        self,
        scale: float = 0.5,
        hiddens: Sequence[int] = (64, 64),
        features: int = 32,
        lr: float = 1e-3,
        minibatch_size: int = 128,
    ) -> None:
        if not (scale >= 0 and lr > 0 and min(*hiddens, features, minibatch_size) >= 1):
            raise rlkit.ConfigError(
                "callback_config.curiosity: scale cannot be negative, lr must be above 0, and "
                "hiddens, features and minibatch_size must be at least 1."
            )
        self._scale, self._lr, self._minibatch_size = scale, lr, minibatch_size
        self._widths = (*hiddens, features)

    @rlkit.hookimpl
    def on_run_start(self, run: rlkit.Run) -> None:
        widths = (run.feature_count, *self._widths)
        self._networks = nn.ModuleDict(
            {
                # With no momentum, its running statistics cover every batch so far.
                "standardize": nn.BatchNorm1d(run.feature_count, 1e-8, momentum=None, affine=False),
                "target": _mlp(widths).requires_grad_(False),
                "predictor": _mlp(widths),
            }
        ).to(run.device)
        self._optimizer = torch.optim.Adam(self._networks["predictor"].parameters(), self._lr)

    @rlkit.hookimpl
    def postprocess_batch(self, batch: rlkit.Batch, run: rlkit.Run) -> None:
        # A step earns the novelty of where it led. An episode's last step makes do with its own.
        led_to = np.where(
            batch["next_obs_mask"][:, None],
            run.features(batch["next_obs"]),
            run.features(batch["obs"]),
        )
        inputs = self._standardized(torch.from_numpy(led_to).to(run.device))
        with torch.no_grad():
            error = self._error(inputs).cpu().numpy()
        # The error shrinks by orders of magnitude as the predictor learns. The bonus should not.
        batch["curiosity"] = self._scale * error / (error.mean() + 1e-12)
        batch["reward"] = batch["reward"] + batch["curiosity"]
        self._mean_error = float(error.mean())

        for rows in torch.randperm(batch.size, device="cpu").split(self._minibatch_size):
            self._optimizer.zero_grad()
            self._error(inputs[rows]).mean().backward()
            self._optimizer.step()

    @rlkit.hookimpl
    def on_iteration_end(self) -> dict[str, float]:
        return {"prediction_error": self._mean_error}

    @rlkit.hookimpl
    def state_dict(self) -> dict[str, Any]:
        return {"networks": self._networks.state_dict(), "optimizer": self._optimizer.state_dict()}

    @rlkit.hookimpl
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._networks.load_state_dict(state["networks"])
        self._optimizer.load_state_dict(state["optimizer"])

    def _standardized(self, inputs: torch.Tensor) -> torch.Tensor:
        standardize = self._networks["standardize"]
        if len(inputs) > 1:
            standardize.train()(inputs)
        return standardize.eval()(inputs).clamp(-_INPUT_LIMIT, _INPUT_LIMIT)

    def _error(self, inputs: torch.Tensor) -> torch.Tensor:
        guess, truth = self._networks["predictor"](inputs), self._networks["target"](inputs)
        return (guess - truth).square().mean(1)
