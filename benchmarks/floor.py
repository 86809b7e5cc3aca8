"""How long an update's matrix products take alone: `python -m benchmarks.floor`."""

import time
from itertools import pairwise
from statistics import median
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
from rlkit.kernels import ppo
from rlkit.kernels.blas import FIRST, NEITHER, matmul
from rlkit.models.kernel_network import scratch
from threadpoolctl import threadpool_limits

from benchmarks.contestants.rlkit import arguments
from benchmarks.loops import loop_of
from benchmarks.workloads import WORKLOADS, Workload
from rlkit.config.compose import compose_config
from rlkit.job import prepare_job

ON_THE_KERNEL = "small", "seed", "wide", "mujoco"
ROUNDS = 9


@numba.njit
def _multiply(
    shapes: np.ndarray, rows: int, tiles: int, a: np.ndarray, b: np.ndarray, c: np.ndarray
) -> None:
    for _ in range(tiles):
        for fan_in, fan_out, is_first in shapes:
            matmul(c, 0.0, a, b, rows, fan_in, fan_out, NEITHER)
            matmul(c, 0.0, a, b, fan_out, rows, fan_in, FIRST)
            if not is_first:
                matmul(c, 0.0, a, b, rows, fan_out, fan_in, NEITHER)


def products_s(work: Workload, features: int, outputs: int) -> float:
    """Of one iteration's updates on one core, in tiles of whichever size is fastest."""
    towers = ([features, *work.hiddens, head] for head in (outputs, 1))
    shapes = np.array([(*pair, i == 0) for t in towers for i, pair in enumerate(pairwise(t))])
    operands = [scratch(max(512, *work.hiddens) ** 2) for _ in range(3)]
    for operand in operands:
        operand[:] = np.random.default_rng(0).standard_normal(len(operand))

    def seconds(rows: int) -> float:
        _multiply(shapes, rows, 1, *operands)
        started = time.perf_counter()
        _multiply(shapes, rows, work.batch * work.epochs // rows, *operands)
        return time.perf_counter() - started

    with threadpool_limits(1):
        return min(map(seconds, {min(rows, work.minibatch) for rows in (128, 512)}))


def against_the_floor(name: str) -> str:
    work = WORKLOADS[name]
    one_core = "device=cpu", "num_threads=1", "sampler.num_workers=0"
    job = prepare_job(compose_config([*arguments(work), *one_core]))
    sizes = job.env.observations.features, sum(job.env.actions.choices) + job.env.actions.continuous
    rounds, epochs, run_epoch = [], list[float](), ppo.run_epoch

    def timed_epoch(*arguments: Any) -> None:
        started = time.perf_counter()
        run_epoch(*arguments)
        epochs.append(time.perf_counter() - started)

    with loop_of(job) as loop, patch.object(ppo, "run_epoch", timed_epoch):
        for _ in range(1 + ROUNDS):
            epochs.clear()
            loop.learn(loop.collect())
            row, products = loop.end_iteration(), products_s(work, *sizes)
            rounds.append((row["time/sample_s"], row["time/learn_s"], sum(epochs), products))
    sampling, learning, kernel, floor = columns = np.array(rounds[1:]).T
    cells = [f"{1000 * median(column):.0f}" for column in columns]
    ratios, share = kernel / floor, median(floor / (sampling + learning))
    cells += [f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"]
    return f"| `{name}` | {' | '.join(cells)} | {median(learning / floor):.2f} | {share:.0%} |"


def print_table(names: list[str]) -> None:
    times = "sampling ms | learning ms | kernel ms | products ms"
    print(f"| workload | {times} | kernel / products (range) | learning / products | share |")
    print("|---" * 8 + "|")
    for name in names:
        print(against_the_floor(name), flush=True)


if __name__ == "__main__":
    print_table(list(ON_THE_KERNEL))
