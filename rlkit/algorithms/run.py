"""What callbacks and algorithms are given to work with."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rlkit.algorithms.extra_losses import ExtraLosses
from rlkit.algorithms.learning import Learning
from rlkit.algorithms.minibatches import DeviceBatch, Minibatch
from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.config.schema import Config
from rlkit.data.batch import Batch
from rlkit.envs.info import EnvInfo
from rlkit.errors import TrainingError
from rlkit.models.agent import Agent
from rlkit.planning.plan import Plan
from rlkit.plugins.callbacks import Callback


class Run:
    """A run in progress. Its `config` has an attribute for each section and key."""

    def __init__(
        self,
        config: Config,
        plan: Plan,
        env: EnvInfo,
        model: Agent,
        optimizer: FlatOptimizer,
        callbacks: Sequence[Callback],
        run_dir: Path,
    ) -> None:
        self.config = config
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.feature_count = env.observations.features
        self.model: torch.nn.Module = model
        self.device = model.device
        self.run_dir = run_dir
        self._codec = env.observations
        extra_losses = ExtraLosses(model, callbacks, self)
        self._learning = Learning(plan, model, optimizer, extra_losses, config.seed)
        self._row_weight, self._rows, self._updates = 1.0, 0, 0

    @property
    def iteration(self) -> int:
        """Iterations finished."""
        return self._learning.progress.iterations

    @property
    def timesteps_total(self) -> int:
        return self._learning.progress.timesteps

    def features(self, obs: np.ndarray) -> np.ndarray:
        """A batch's `obs` as float32 [rows, feature_count]: unscaled, with categories one-hot."""
        return self._codec.flatten(obs)

    def minibatches(self, batch: Batch) -> Iterator[Minibatch]:
        """For an algorithm: every minibatch of every epoch that the plan has for this batch."""
        learning = self._learning
        data = learning.data(batch)
        on_device = DeviceBatch(learning.model, data)
        for epoch in learning.epochs(data):
            self._row_weight, self._rows, self._updates, gap = epoch.row_weight, 0, 0, None
            try:
                for minibatch in on_device.epoch(epoch):
                    if gap is None:
                        logp = minibatch.distribution.log_prob(minibatch.rows["action"]).detach()
                        gap = (logp - minibatch.rows["logp"]).abs().max().item()
                    yield minibatch
            finally:  # the algorithm may stop early
                learning.count(batch, epoch, self._rows, self._updates, gap or 0.0)

    def step(self, minibatch: Minibatch, loss: Tensor) -> None:
        """For an algorithm: one optimizer step on `loss`, which has a value for each row."""
        learning = self._learning
        if loss.shape != minibatch.value.shape:
            raise TrainingError(
                f"algorithm.name={self.config.algorithm.name} gave a loss of shape "
                f"{tuple(loss.shape)}. It should have one value for each row, and not their mean."
            )
        (learning.extra_losses.add_to(loss, minibatch).sum() * self._row_weight).backward()
        learning.optimizer.step()
        self._rows, self._updates = self._rows + len(loss), self._updates + 1


def learning_of(run: Run) -> Learning:
    """The inside of a run, for rlkit's own algorithms and its trainer. Not public."""
    return run._learning
