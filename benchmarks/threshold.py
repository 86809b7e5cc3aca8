"""Seconds to 0.9 of the score on the classic control envs: `python -m benchmarks.threshold`.

Each run has the defaults and the suite's budget. The time is that of training alone, until the
likeliest action first reaches the score over 30 episodes.
"""

import argparse
import math
from collections.abc import Mapping
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import rlkit
from benchmarks.defaults import SUITE, Task
from benchmarks.learning import SILENT

SCORE = 0.9


def training_seconds(metrics: Mapping[str, float]) -> float:
    return metrics["time/sample_s"] + metrics["time/learn_s"]


def seconds_to_score(task: Task, seed: int) -> tuple[float, float]:
    """Return the seconds and the steps, which are infinite if the budget ends first."""
    assert task.random is not None
    wanted = task.random + SCORE * (task.tuned - task.random)
    overrides = [*SILENT, f"seed={seed}", f"stop.timesteps_total={task.steps}"]
    overrides += ["sampler.num_workers=0", "evaluation.episodes=30"]
    with TemporaryDirectory() as home, rlkit.Trainer(task.env, overrides, run_dir=home) as run:
        seconds, steps = [], 0.0
        while steps < task.steps:
            metrics = run.step()
            seconds.append(training_seconds(metrics))
            steps = metrics["timesteps_total"]
            if run.evaluate()["evaluation/return_mean"] >= wanted:
                # The first iteration compiles, so a later one stands in for it.
                return sum(seconds[1:]) + training_seconds(run.step()), steps
    return math.inf, math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds, medians = parser.parse_args().seeds, []
    print("| env | steps | seconds | each seed |\n|---|---|---|---|")
    for task in SUITE[:4]:
        seconds, steps = zip(*(seconds_to_score(task, seed) for seed in seeds), strict=True)
        medians.append(median(seconds))
        each = ", ".join(f"{value:.2f}" for value in seconds)
        print(f"| {task.env} | {median(steps):,.0f} | {medians[-1]:.2f} | {each} |", flush=True)
    print(f"Geometric mean: {geometric_mean(medians):.2f} s")


if __name__ == "__main__":
    main()
