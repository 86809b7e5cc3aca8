"""One PPO iteration: advantages, epochs, and the KL controls around them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.ppo.learner import Coefficients, Learner, Totals
from rlkit.algorithms.returns import explained_variance, standardize
from rlkit.config.schema import Config
from rlkit.data.batch import Batch
from rlkit.data.epochs import Epoch, draw_epoch
from rlkit.errors import TrainingError
from rlkit.planning.budget import Progress
from rlkit.planning.plan import Plan
from rlkit.seeding import Stream, generator

Estimator = Callable[[Mapping[str, np.ndarray], float, float], tuple[np.ndarray, np.ndarray]]


class PPO:
    def __init__(
        self,
        config: Config,
        plan: Plan,
        estimator: Estimator,
        optimizer: FlatOptimizer,
        learner: Learner,
    ) -> None:
        self._config, self._optimizer_config = config.algorithm, config.optimizer
        self._plan = plan
        self._estimator, self._optimizer, self._learner = estimator, optimizer, learner
        self._rng = generator(config.seed, Stream.SHUFFLE)
        self._kl_coeff = config.algorithm.kl_coeff

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        self._add_advantages(batch)
        coefficients = self._coefficients(progress)
        self._learner.load(batch, coefficients)
        epochs: list[Totals] = []
        for _ in range(self._plan.learning.epochs):
            epoch = draw_epoch(batch.size, self._plan.learning, self._rng)
            totals = self._learner.run_epoch(epoch)
            self._check(totals, batch, progress)
            epochs.append(totals)
            # Only between epochs: every row is then used equally often, and a GPU never waits.
            if totals.kl / totals.rows > (self._config.target_kl or math.inf):
                break
        self._adapt_kl_penalty(totals.kl / totals.rows)
        return _metrics(batch, epoch, epochs, coefficients)

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self._optimizer.state_dict(),
            "kl_coeff": self._kl_coeff,
            "shuffle_rng": self._rng.bit_generator.state,
        }

    def _add_advantages(self, batch: Batch) -> None:
        config = self._config
        estimates = self._estimator(batch, config.gamma, config.gae_lambda)
        if not isinstance(estimates, tuple) or [*map(np.shape, estimates)] != [(batch.size,)] * 2:
            raise TrainingError(
                f"algorithm.advantage_estimator={config.advantage_estimator} should return "
                f"(advantages, value_targets), each of shape ({batch.size},)."
            )
        advantage, target = map(np.asarray, estimates)
        if config.normalize_advantages:
            advantage = standardize(advantage)
        batch["advantage"] = advantage.astype(np.float32)
        batch["value_target"] = target.astype(np.float32)

    def _coefficients(self, progress: Progress) -> Coefficients:
        at, optimizer, config = self._plan.budget.scheduled, self._optimizer_config, self._config
        return Coefficients(
            lr=at(optimizer.lr, optimizer.schedule, progress),
            entropy=at(config.entropy_coeff, config.entropy_schedule, progress),
            kl=self._kl_coeff,
        )

    def _check(self, totals: Totals, batch: Batch, progress: Progress) -> None:
        if not all(map(math.isfinite, totals)):
            raise TrainingError(
                f"The loss or its gradient is not finite in iteration {progress.iterations + 1}. "
                "Try a lower optimizer.lr, or env.normalize_obs and env.normalize_reward."
            )
        learning = self._plan.learning
        planned = learning.rows_trained(batch.size), learning.updates(batch.size) / learning.epochs
        if (totals.rows, totals.updates) != planned:
            raise RuntimeError(f"An epoch ran {totals}; the plan has (rows, updates) {planned}.")

    def _adapt_kl_penalty(self, kl: float) -> None:
        if kl > 2 * self._config.kl_target:
            self._kl_coeff *= 1.5
        elif kl < self._config.kl_target / 2:
            self._kl_coeff *= 0.5


def _metrics(
    batch: Batch, epoch: Epoch, epochs: list[Totals], coefficients: Coefficients
) -> dict[str, float]:
    last = epochs[-1]
    metrics = {
        "batch/realized": int(last.rows),
        "batch/dropped": batch.size - int(last.rows),
        "batch/minibatch_size": int(epoch.sizes[0]),
        "batch/last_minibatch_size": int(epoch.sizes[-1]),
        "batch/updates": int(sum(totals.updates for totals in epochs)),
        "batch/logp_error": epochs[0].logp_error,
        "loss/policy": last.policy_loss / last.rows,
        "loss/value": last.value_loss / last.rows,
        "train/entropy": last.entropy / last.rows,
        "train/kl": last.kl / last.rows,
        "train/clip_fraction": last.clipped / last.rows,
        "train/grad_norm": last.grad_norm / last.updates,
        "train/lr": coefficients.lr,
        "train/entropy_coeff": coefficients.entropy,
        "train/kl_coeff": coefficients.kl,
    }
    if (explained := explained_variance(batch["value"], batch["value_target"])) is not None:
        metrics["train/explained_variance"] = explained
    return metrics
