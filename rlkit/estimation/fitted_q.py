"""Fitted Q evaluation (Le et al., arXiv:1903.08738), for a limited number of steps to go."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from rlkit.config.schema import OptimizerConfig
from rlkit.estimation.choices import SAMPLES
from rlkit.execution.recorder import Recorder
from rlkit.learning.networks import Target
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.logs.logs import Logs
from rlkit.models.flat import FlatParameters
from rlkit.models.layers import Dense

_HIDDENS, _MOST_HEADS = (64, 64), 16
_ROWS, _RATE, _TAU = 256, 3e-3, 0.1
_FEWEST_UPDATES, _UPDATES_PER_STEP, _MOST_UPDATES = 1000, 25, 20_000


class FittedQ:
    """A small network with a head for each of a few horizons, between which it interpolates.

    Time limits then need no special case, and a value is in the units of a logged return. A head
    predicts the mean reward per step, which is bounded by the logged rewards. The update is
    recorded once, and serves for every policy and every part of the logs.
    """

    def __init__(
        self,
        logs: Logs,
        pairs: Tensor,
        gamma: float,
        horizon: int,
        engine: Literal["native", "torch"],
    ) -> None:
        """`pairs` has the features of each row's observation and logged action."""
        self._pairs, self._gamma = pairs, gamma
        rewards = np.r_[logs.reward[logs.has_action], [0] * int(logs.terminated.any())]
        self.reward_range = float(rewards.min()), float(rewards.max())
        self._centre = float(logs.reward[logs.has_action].mean())
        self._spread = max(1e-12, (self.reward_range[1] - self.reward_range[0]) / 4)
        heads = min(horizon, _MOST_HEADS)
        self._spacing = horizon / heads
        # The discounted steps of each head, by the rule that the update follows between heads.
        stays, steps = gamma * (1 - 1 / self._spacing), [0.0]
        for _ in range(heads):
            steps.append((1 + (gamma - stays) * steps[-1]) / (1 - stays))
        self._steps = torch.tensor(steps[1:])
        self._updates = int(np.clip(_UPDATES_PER_STEP * steps[-1], _FEWEST_UPDATES, _MOST_UPDATES))

        self._reward = torch.from_numpy(logs.reward)
        self._discount = gamma * torch.from_numpy(~logs.terminated).float()
        self._next_pairs = pairs.new_zeros(SAMPLES, *pairs.shape)
        self._table = torch.zeros(self._updates, _ROWS, dtype=torch.int64)
        self._cursor = torch.zeros(1, dtype=torch.int64)
        self._network = self._new_network(0)
        flat = FlatParameters(self._network)
        self._optimizer = FlatOptimizer(flat, OptimizerConfig(grad_clip=None, eps=1e-8))
        self._target = Target(self._network, flat)
        self._update = Recorder("Fitted Q evaluation", torch.device("cpu"), engine)(self._step)

    def fit(self, policy_pairs: Tensor, steps: np.ndarray, seed: int) -> None:
        """Start afresh, on these rows. `policy_pairs` is [SAMPLES, rows, features]."""
        self._next_pairs.copy_(policy_pairs.roll(-1, 1))
        draws = np.random.default_rng(seed).integers(len(steps), size=self._table.shape)
        self._table.copy_(torch.from_numpy(steps[draws]))
        self._network.load_state_dict(self._new_network(seed).state_dict())
        self._target.follow()
        optimizer = self._optimizer
        for tensor in (
            self._cursor,
            optimizer.steps,
            optimizer.first_moment,
            optimizer.second_moment,
        ):
            tensor.zero_()
        with torch.enable_grad():
            self._update(self._updates)

    @torch.no_grad()
    def values(self, pairs: Tensor, steps_to_go: np.ndarray) -> np.ndarray:
        """Return Q for pairs [..., rows, features], averaged over any leading axis."""
        heads = self._returns(self._target(pairs)).reshape(-1, len(steps_to_go), len(self._steps))
        by_horizon = np.pad(heads.mean(0).double().numpy(), [(0, 0), (1, 0)])
        place = steps_to_go / self._spacing
        below, rows = np.minimum(place.astype(int), len(self._steps) - 1), np.arange(len(place))
        lower, upper = by_horizon[rows, below], by_horizon[rows, below + 1]
        return lower + (place - below) * (upper - lower)

    def _step(self) -> None:
        """Regress once towards reward + gamma * Q_target(s', pi(s'), one step fewer)."""
        rows = self._table.index_select(0, self._cursor)[0]
        self._optimizer.lr.copy_(_RATE * (1 - self._cursor[0] / self._updates))
        later = self._returns(self._target(self._next_pairs[self._cursor % SAMPLES, rows]))
        shorter = torch.cat([torch.zeros_like(later[:, :1]), later[:, :-1]], 1)
        later = later.lerp(shorter, 1 / self._spacing)
        target = (self._reward[rows, None] + self._discount[rows, None] * later) / self._steps
        errors = self._network(self._pairs[rows]) - (target - self._centre) / self._spread
        self._optimizer.backward(errors.square().mean())
        self._optimizer.step()
        self._target.follow(_TAU)
        self._cursor += 1

    def _returns(self, outputs: Tensor) -> Tensor:
        return (self._centre + self._spread * outputs).clamp(*self.reward_range) * self._steps

    def _new_network(self, seed: int) -> Dense:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            layers = Dense(self._pairs.shape[1], _HIDDENS, "relu", layer_norm=True)
            return layers.with_head(len(self._steps), gain=0.01)
