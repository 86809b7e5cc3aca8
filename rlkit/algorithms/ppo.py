"""One PPO iteration: its epochs, and the KL controls around them."""

import math
from typing import Any

from rlkit.data.batch import Batch
from rlkit.learning.backends.base import COLUMNS, Backend, Coefficients
from rlkit.learning.backends.eager import EagerBackend
from rlkit.learning.backends.graphed import GraphedBackend
from rlkit.learning.backends.numba.ppo import PpoKernel
from rlkit.learning.backends.numba.ppo_heads import PpoHeadsKernel
from rlkit.learning.returns import explained_variance
from rlkit.learning.run import Run, learning_of
from rlkit.models.graphs import CompiledGraph
from rlkit.models.kernel_network import KernelNetwork


def make_backend(run: Run) -> Backend:
    learning, config = learning_of(run), run.config
    optimizer, kind = learning.optimizer, learning.plan.paths.learner
    if kind == "kernel":
        network = KernelNetwork(
            learning.model, optimizer.parameters, learning.epoch_plan.sequence_length or 1
        )
        return PpoKernel(network, optimizer, config.algorithm, learning.plan.paths.paired)
    if kind == "heads":
        return PpoHeadsKernel(run)
    if kind == "torch":
        return EagerBackend(run)
    return GraphedBackend(run, CompiledGraph if learning.plan.paths.compiled else None)


class PPO:
    def __init__(self, run: Run, /, **custom_config: Any) -> None:
        """The plan has said that `custom_config` has no effect."""
        self._config, self._learning = run.config.algorithm, learning_of(run)
        self._backend = make_backend(run)
        self._kl_coeff = self._config.kl_coeff

    def update(self, batch: Batch) -> dict[str, float | None]:
        config, learning = self._config, self._learning
        entropy_coeff = learning.scheduled(config.entropy_coeff, config.entropy_schedule)
        data, coefficients = (
            learning.data(batch, COLUMNS),
            Coefficients(entropy_coeff, self._kl_coeff),
        )
        self._backend.load(data, coefficients)
        for epoch in learning.epochs(data):
            totals = self._backend.run_epoch(epoch)
            learning.require_finite(all(map(math.isfinite, totals)))
            if (totals.rows, totals.updates) != (epoch.sizes.sum(), len(epoch.sizes)):
                raise RuntimeError(f"An epoch of minibatches {epoch.sizes} ran as {totals}.")
            learning.count(batch, epoch, int(totals.rows), int(totals.updates), totals.logp_error)
            kl = totals.kl / totals.rows
            # Only between epochs: every row is then used equally often, and a GPU never waits.
            if kl > (config.target_kl or math.inf):
                break
        if kl > 2 * config.kl_target:
            self._kl_coeff *= 1.5
        elif kl < config.kl_target / 2:
            self._kl_coeff *= 0.5
        return {
            "loss/policy": totals.policy_loss / totals.rows,
            "loss/value": totals.value_loss / totals.rows,
            "train/entropy": totals.entropy / totals.rows,
            "train/kl": kl,
            "train/clip_fraction": totals.clipped / totals.rows,
            "train/explained_variance": explained_variance(batch["value"], batch["value_target"]),
            "train/grad_norm": totals.grad_norm / totals.updates,
            "train/entropy_coeff": coefficients.entropy,
            "train/kl_coeff": coefficients.kl,
        }

    def state_dict(self) -> dict[str, Any]:
        return {"kl_coeff": self._kl_coeff, "initial_kl_coeff": self._config.kl_coeff}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["initial_kl_coeff"] == self._config.kl_coeff:  # or the user has asked for another
            self._kl_coeff = state["kl_coeff"]
