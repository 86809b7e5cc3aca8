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

_HIDDENS, _ROWS, _RATE, _TAU = (64, 64), 256, 3e-3, 0.1
_FEWEST_UPDATES, _UPDATES_PER_STEP, _MOST_UPDATES = 500, 25, 20_000
_PRIOR = 10.0


class FittedQ:
    """A small network for the value of an action, given the observation and the time.

    The time is the row's age, and its steps to go. With those an episode ends once, whether by a
    limit, or by a termination that the observation does not show coming. The update is recorded
    once, and serves for every policy and every part of the logs.
    """

    def __init__(
        self,
        logs: Logs,
        pairs: Tensor,
        gamma: float,
        allowed: np.ndarray,
        engine: Literal["native", "torch"],
    ) -> None:
        """`pairs` has the features of each row, and `allowed` the steps that each episode gets."""
        to_go, longest = allowed.repeat(logs.lengths) - logs.age, int(allowed.max())
        self.discounts = gamma * (~logs.terminated & (to_go > 1))
        """Of the next row's value, for each row."""
        steps = np.r_[0, (gamma ** np.arange(longest, dtype=float)).cumsum()][to_go]
        times = [steps / steps.max(), 1 / to_go.clip(min=1), logs.age / longest, 1 / (1 + logs.age)]
        self._times = torch.from_numpy(2 * np.stack(times, 1) - 1).float() * (longest > 1)
        rewards = np.r_[logs.reward[logs.has_action], [0] * int((to_go[logs.terminated] > 1).any())]
        usual, self._spread = _usual_values(logs, self.discounts, steps)
        # The network gives what a row is worth beyond the usual, in units of the spread.
        self._usual, bounds = usual, np.outer([rewards.min(), rewards.max()], steps)
        self._low, self._high = torch.from_numpy((bounds - usual) / self._spread).float()
        surplus = logs.reward + self.discounts * np.roll(usual, -1) - usual
        self._reward = torch.from_numpy(surplus / self._spread).float()
        self._discount = torch.from_numpy(self.discounts).float()
        self._updates = int(
            np.clip(_UPDATES_PER_STEP * steps.max(), _FEWEST_UPDATES, _MOST_UPDATES)
        )

        self._inputs = self._timed(pairs)
        self._policy_inputs = pairs.new_zeros(SAMPLES, *self._inputs.shape)
        self._table = torch.zeros(self._updates, _ROWS, dtype=torch.int64)
        self._cursor = torch.zeros(1, dtype=torch.int64)
        self._decay = _PRIOR / int(logs.has_action.sum())
        self._network = self._new_network(0)
        flat = FlatParameters(self._network)
        self._optimizer = FlatOptimizer(flat, OptimizerConfig(grad_clip=None, eps=1e-8))
        self._target = Target(self._network, flat)
        self._update = Recorder("Fitted Q evaluation", torch.device("cpu"), engine)(self._step)

    def fit(self, policy_pairs: Tensor, rows: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
        """Start afresh on these rows, and return every row's value of the logged action and of
        the policy's. `policy_pairs` is [SAMPLES, rows, features], or has only one sample.
        """
        inputs = self._timed(policy_pairs)
        self._policy_inputs.copy_(inputs)
        draws = np.random.default_rng(seed).integers(len(rows), size=self._table.shape)
        self._table.copy_(torch.from_numpy(rows[draws]))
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
        return self._values(self._inputs[None]), self._values(inputs)

    def _step(self) -> None:
        """Regress once towards reward + gamma * Q_target(s', pi(s'))."""
        rows = self._table.index_select(0, self._cursor)[0]
        following = (rows + 1).clamp(max=len(self._inputs) - 1)
        self._optimizer.lr.copy_(_RATE * (1 - self._cursor[0] / self._updates))
        later = self._target(self._policy_inputs[self._cursor % SAMPLES, following])[:, 0]
        later = later.maximum(self._low[following]).minimum(self._high[following])
        target = self._reward[rows] + self._discount[rows] * later
        loss = (self._network(self._inputs[rows])[:, 0] - target).square().mean()
        self._optimizer.backward(loss)
        # A Gaussian prior on the weights, which counts for more when the rows are few and noisy.
        flat = self._optimizer.parameters
        flat.grad.add_(flat.data * (2 * self._decay * loss.detach()))
        self._optimizer.step()
        self._target.follow(_TAU)
        self._cursor += 1

    def _values(self, samples: Tensor) -> np.ndarray:
        outputs = torch.stack([self._target(inputs)[:, 0] for inputs in samples])
        surplus = outputs.clamp(self._low, self._high).mean(0).double().numpy()
        return self._usual + self._spread * surplus

    def _timed(self, pairs: Tensor) -> Tensor:
        return torch.cat([pairs, self._times.expand(*pairs.shape[:-1], -1)], -1)

    def _new_network(self, seed: int) -> Dense:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            return Dense(self._inputs.shape[1], _HIDDENS, "relu").with_head(1, gain=0.01)


def _usual_values(logs: Logs, discounts: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit a line in the `steps` to go to the logs' own returns. Return it, and their spread."""
    from_here, later = np.zeros(len(steps)), 0.0
    for row in reversed(range(len(steps))):
        from_here[row] = later = float(logs.reward[row]) + discounts[row] * later
    basis, acted = np.stack([steps, steps > 0], 1), logs.has_action
    usual = basis @ np.linalg.lstsq(basis[acted], from_here[acted], rcond=None)[0]
    return usual, max(float((from_here - usual)[acted].std()), 1e-9 * abs(usual).max(), 1e-30)


def steps_allowed(logs: Logs) -> np.ndarray:
    """Return, for each episode, the step after which a time limit or a gap cuts it.

    A policy that is estimated gets as many. An episode that terminated hides its limit, so one is
    drawn from the Kaplan-Meier estimate of the limits. Giving each of those the longest would tell
    the fit in advance which episodes terminate. Nothing is known past the longest episode.
    """
    steps = np.add.reduceat(logs.has_action, logs.starts)
    terminated = logs.terminated[logs.starts + logs.lengths - 1]
    cut = np.bincount(steps, ~terminated)
    at_risk = len(steps) - np.bincount(steps).cumsum() + cut
    uncut = (1 - cut / at_risk.clip(min=1)).cumprod()
    uncut[-1] = 0
    draws = uncut[steps - 1] * np.random.default_rng(0).random(len(steps))
    return np.where(terminated, np.searchsorted(-uncut, -draws), steps)
