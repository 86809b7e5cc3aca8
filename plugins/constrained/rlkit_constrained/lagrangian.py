"""PPO-Lagrangian (Ray et al., 2019), with a PI controller (Stooke et al., arXiv:2007.03964).

The policy climbs `return - multiplier * cost`, and the multiplier rises for as long as an
episode's mean cost is over the limit.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import rlkit

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class _Controller:
    """The PI controller of the multiplier.

    It is a separate object because a change to the callback's own attributes would make rlkit
    record the step again, and the loss does not use these numbers.
    """

    integral_gain: float
    proportional_gain: float
    integral: float = 0.0
    multiplier: float = 0.0

    def steer(self, excess: float) -> None:
        self.integral = max(0.0, self.integral + self.integral_gain * excess)
        self.multiplier = max(0.0, self.integral + self.proportional_gain * excess)


class Lagrangian:
    """A callback that subtracts costs from rewards, at a price that it tunes to meet a limit."""

    capturable = True

    def __init__(
        self,
        limit: float,
        key: str = "cost",
        integral_gain: float = 0.4,
        proportional_gain: float = 2.0,
    ) -> None:
        if not (limit > 0 and integral_gain > 0 and proportional_gain >= 0):
            raise rlkit.ConfigError(
                "callback_config.lagrangian: limit and integral_gain must be above 0, and "
                "proportional_gain cannot be negative."
            )
        self._limit, self._key = limit, key
        self._controller = _Controller(integral_gain, proportional_gain)
        self._costs: list[float] = []
        """Of the episodes that have ended since the last update."""

    @rlkit.hookimpl
    def on_run_start(self, run: rlkit.Run) -> None:
        if self._key not in run.config.env.info_keys:
            raise rlkit.ConfigError(f"The callback lagrangian needs env.info_keys=[{self._key}].")
        self._head = run.add_value_head("cost_value")

    @rlkit.hookimpl
    def on_episode_end(self, episode: rlkit.Episode) -> None:
        self._costs.append(episode.info_sums[self._key])

    @rlkit.hookimpl
    def on_train_batch(self, batch: rlkit.Batch, run: rlkit.Run) -> None:
        if self._costs:
            self._controller.steer(fmean(self._costs) / self._limit - 1)
            self._costs.clear()
        # In limits, so that the gains and the value loss do not depend on the cost's unit.
        cost = batch[f"info.{self._key}"] / self._limit
        cost_advantage, batch["cost_target"] = self._head.estimate(batch, cost)
        # The reward's advantage as it was before it was standardised.
        advantage = batch["value_target"] - batch["value"]
        advantage = advantage - self._controller.multiplier * cost_advantage
        if run.config.algorithm.normalize_advantages:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        batch["advantage"] = advantage

    @rlkit.hookimpl
    def loss(self, rows: Mapping[str, "Tensor"], features: "Tensor", run: rlkit.Run) -> "Tensor":
        error = self._head(features) - rows["cost_target"]
        return run.config.algorithm.vf_loss_coeff * error.square()

    @rlkit.hookimpl
    def on_iteration_end(self) -> dict[str, float]:
        return {"multiplier": self._controller.multiplier}

    @rlkit.hookimpl
    def state_dict(self) -> list[float]:
        return [self._controller.integral, self._controller.multiplier]

    @rlkit.hookimpl
    def load_state_dict(self, state: list[float]) -> None:
        self._controller.integral, self._controller.multiplier = state
