"""The CPU path: one call into compiled code per epoch, or two side by side."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from rlkit.config.schema import AlgorithmConfig
from rlkit.data.epochs import Epoch, TrainingData
from rlkit.kernels import ppo, ppo_loss
from rlkit.kernels.barrier import GONE, LINE
from rlkit.kernels.jit import clock
from rlkit.learning.backends.base import Coefficients, Totals
from rlkit.learning.backends.numba.second_core import SecondCore
from rlkit.learning.optimizer import FlatOptimizer
from rlkit.models.kernel_network import KernelNetwork, scratch


def kernel_rows(data: TrainingData) -> ppo_loss.Rows:
    obs, action, *rest = (np.asarray(data.columns[name]) for name in ppo_loss.Rows._fields)
    return ppo_loss.Rows(
        obs.reshape(len(obs), -1),
        action.astype(np.float32).reshape(len(obs), -1),
        *(column.astype(np.float32, copy=False) for column in rest),
    )


def kernel_objective(
    config: AlgorithmConfig, coefficients: Coefficients, epoch: Epoch
) -> ppo_loss.Objective:
    return ppo_loss.Objective(
        clip_param=np.float32(config.clip_param),
        vf_clip_range=np.float32(config.vf_clip_range or math.inf),
        vf_loss_coeff=np.float32(config.vf_loss_coeff),
        entropy_coeff=np.float32(coefficients.entropy),
        kl_coeff=np.float32(coefficients.kl),
        row_weight=np.float32(epoch.row_weight),
    )


class PpoKernel:
    """With `paired`, the policy and the value function may take a core each, to the same result."""

    def __init__(
        self,
        compiled: KernelNetwork,
        optimizer: FlatOptimizer,
        config: AlgorithmConfig,
        paired: bool,
    ) -> None:
        self._compiled, self._optimizer, self._config = compiled, optimizer, config
        size = len(compiled.net.activations)
        own = {name: getattr(compiled.net, name).copy() for name in ("tile", "keep", "states")}
        self._nets = compiled.net, compiled.net._replace(activations=scratch(size), **own)
        self._deltas = scratch(size), scratch(size)
        self._work = [scratch(*ppo_loss.work_shape(net)) for net in self._nets]
        self._gradient = optimizer.parameters.grad.numpy()
        self._second_core = SecondCore() if paired else None
        self._helper = ThreadPoolExecutor(1)

    def load(self, data: TrainingData, coefficients: Coefficients) -> None:
        self._compiled.refresh()
        self._step = self._optimizer.for_kernel()
        self._coefficients = coefficients
        self._rows, self._chunks, self._length = kernel_rows(data), None, None
        if data.chunks is not None and data.state is not None:
            age = np.asarray(data.columns["age"])
            self._chunks = ppo.Chunks(data.chunks, data.state.gather(), age)
            self._length = data.chunks.shape[1]

    def run_epoch(self, epoch: Epoch) -> Totals:
        core, started = self._second_core, clock()
        objective = kernel_objective(self._config, self._coefficients, epoch)
        shared = ppo.Shared(self._gradient, np.zeros(2 * LINE, np.int64), np.zeros(2 * LINE))
        run = partial(self._run, objective, np.asarray(epoch.order), epoch.bounds, shared)
        if core is not None and core.is_worth_trying:
            try:
                value_side = self._helper.submit(run, ppo_loss.VALUE)
                totals = run(ppo_loss.POLICY)
            except BaseException:
                shared.counts[ppo_loss.POLICY * LINE] = GONE
                raise
            totals["value_loss"] = value_side.result()["value_loss"]
        else:
            totals = run(ppo_loss.BOTH)
        self._step.steps[0] += totals["updates"]
        if core is not None:
            core.note(clock() - started, totals["rows"])
        return Totals(*totals.item())

    def _run(
        self,
        objective: ppo_loss.Objective,
        order: np.ndarray,
        bounds: np.ndarray,
        shared: ppo.Shared,
        side: int,
    ) -> Any:
        totals, own = np.zeros(1, ppo_loss.TOTALS)[0], side == ppo_loss.VALUE
        ppo.run_epoch(
            self._nets[own],
            self._step,
            objective,
            self._rows,
            self._chunks,
            self._length,
            order,
            bounds,
            self._work[own],
            self._deltas[own],
            shared,
            side,
            totals,
        )
        return totals
