"""The CPU path: one call into compiled code per epoch."""

import math

import numpy as np

from rlkit.algorithms.optimizer import FlatOptimizer
from rlkit.algorithms.ppo.learner import Coefficients, Totals
from rlkit.config.schema import AlgorithmConfig
from rlkit.data.epochs import Epoch, TrainingData
from rlkit.kernels import ppo
from rlkit.models.compiled import CompiledNetwork, scratch


class KernelLearner:
    def __init__(
        self, compiled: CompiledNetwork, optimizer: FlatOptimizer, config: AlgorithmConfig
    ) -> None:
        self._compiled, self._optimizer, self._config = compiled, optimizer, config
        self._deltas = scratch(len(compiled.net.activations))
        self._gradient = optimizer.parameters.grad.numpy()

    def load(self, data: TrainingData, coefficients: Coefficients) -> None:
        self._compiled.refresh()
        self._step = self._optimizer.for_kernel()
        self._coefficients = coefficients
        batch, rows = {name: np.asarray(x) for name, x in data.columns.items()}, data.units
        self._rows = ppo.Rows(
            batch["obs"].reshape(rows, -1),
            batch["action"].astype(np.float32).reshape(rows, -1),
            *(batch[name].astype(np.float32, copy=False) for name in ppo.Rows._fields[2:]),
        )

    def run_epoch(self, epoch: Epoch) -> Totals:
        config = self._config
        objective = ppo.Objective(
            clip_param=config.clip_param,
            vf_clip_range=config.vf_clip_range or math.inf,
            vf_loss_coeff=config.vf_loss_coeff,
            entropy_coeff=self._coefficients.entropy,
            kl_coeff=self._coefficients.kl,
            row_weight=epoch.row_weight,
        )
        totals = np.zeros(1, ppo.TOTALS)[0]
        ppo.run_epoch(
            self._compiled.net,
            self._step,
            objective,
            self._rows,
            np.asarray(epoch.order),
            epoch.bounds,
            self._deltas,
            self._gradient,
            totals,
        )
        return Totals(*(float(totals[name]) for name in Totals._fields))
