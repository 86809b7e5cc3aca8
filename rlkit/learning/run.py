"""What callbacks and algorithms are given to work with."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.config.schema import Config
from rlkit.data.batch import Batch
from rlkit.envs.info import PolicySpec
from rlkit.errors import TrainingError
from rlkit.learning.minibatches import DeviceBatch, Minibatch
from rlkit.learning.networks import Network, Target
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.learning.state import LearnerState
from rlkit.models.flat import FlatParameters


class Run:
    """One policy's part in a run. Its `config` has an attribute for each section and key."""

    def __init__(
        self,
        config: Config,
        spec: PolicySpec,
        learning: LearnerState,
        make_critic: Callable[[], nn.Module],
        run_dir: Path,
    ) -> None:
        env = spec.env
        self.config = config
        self.policy_name, self.agents = spec.name, spec.agents
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.feature_count, self.global_state_size = env.observations.features, env.state_size
        self.model: nn.Module = learning.model
        self.device = learning.model.device
        self.run_dir = run_dir
        self._codec, self._learning, self._make_critic = env.observations, learning, make_critic
        self._weights: dict[nn.Module, FlatParameters] = {self.model: learning.optimizer.parameters}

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
            share, counting = learning.group.share(epoch)
            learning.rows_stepped, learning.steps, gap = 0, 0, None
            try:
                for minibatch, counts in zip(on_device.epoch(share), counting, strict=True):
                    learning.row_weight = epoch.row_weight * counts
                    if gap is None:
                        logp = minibatch.distribution.log_prob(minibatch.rows["action"]).detach()
                        gap = learning.group.max((logp - minibatch.rows["logp"]).abs().max()).item()
                    yield minibatch
            except GeneratorExit:  # the algorithm may stop early
                learning.count(batch, epoch, learning.rows_stepped, learning.steps, gap or 0.0)
                raise
            rows = learning.group.sum(torch.tensor(learning.rows_stepped, device=self.device))
            learning.count(batch, epoch, int(rows), learning.steps, gap or 0.0)

    def minibatch(self, rows: dict[str, Tensor]) -> Minibatch:
        """For an algorithm: what the policy now makes of a draw's rows."""
        return Minibatch(rows, *self.model(rows)[:2])

    def step(self, minibatch: Minibatch, loss: Tensor) -> None:
        """For an algorithm: one optimizer step on `loss`, which has a value for each row."""
        learning = self._learning
        if loss.shape != minibatch.value.shape:
            raise TrainingError(
                f"algorithm.name={self.config.algorithm.name} gave a loss of shape "
                f"{tuple(loss.shape)}. It should have one value for each row, and not their mean."
            )
        per_row = learning.extra_losses.add_to(loss, minibatch, self)
        per_row.backward(torch.full_like(per_row, learning.row_weight))
        learning.optimizer.step()
        learning.rows_stepped += len(loss) if learning.row_weight else 0
        learning.steps += 1

    def inputs(self, rows: Mapping[str, Tensor]) -> dict[str, Any]:
        """For an algorithm: `obs` as models get it, and `global_state` if there is one."""
        return self._learning.model.inputs(rows, self._learning.model.acting_views)

    def make_critic(self) -> nn.Module:
        """A new `(inputs, action) -> value [rows]`, shaped by the `model` keys."""
        return self._make_critic().to(self.device)

    def add_network(self, name: str, module: nn.Module, lr: float | None = None) -> Network:
        """Train `module` by the `optimizer` keys, or at a constant `lr`, and checkpoint it."""
        learning = self._learning
        weights = self._weights[module] = FlatParameters(module.to(self.device))
        optimizer = FlatOptimizer(weights, self.config.optimizer, self.config.fast_path)
        if lr is None:
            optimizer.lr = learning.optimizer.lr
        else:
            optimizer.lr.fill_(lr)
        learning.keep(name, module)
        learning.keep(f"{name}/optimizer", optimizer)
        return Network(module, optimizer)

    def add_target(self, name: str, of: Network | nn.Module) -> Target:
        """A copy of `run.model` or of an added network, which is checkpointed too."""
        module = of.module if isinstance(of, Network) else of
        target = Target(module, self._weights[module])
        self._learning.keep(name, target.module)
        return target


def learning_of(run: Run) -> LearnerState:
    """The inside of a run, for rlkit's own algorithms. Not public."""
    return run._learning
