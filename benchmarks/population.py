"""A population against a random search of the same budget: `python -m benchmarks.population`.

Both begin with the same members, and the search replaces none. The best of each is then evaluated
on 100 new episodes.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

import rlkit
from benchmarks.commands import seconds_for

SWEEP = (
    *("-m", "hydra/sweeper=pbt", "hydra.sweeper.population=8", "tracking.enabled=false"),
    *("num_threads=1", "quiet=true", "hydra.sweeper.generations=6"),
    *("algorithm.train_batch_size=1000", "optimizer.lr=tag(log,interval(1e-5,3e-2))"),
    *("algorithm.gamma=0.9,0.97,0.99,0.997", "algorithm.num_sgd_iter=range(1,11)"),
)
BUDGETS = {"Pendulum-v1": 60_000, "HalfCheetah-v5": 120_000}
"""Each member's steps."""
METHODS = {"random search": 0, "population-based training": 0.25}
"""The share of the members that is replaced after each generation."""


def best_return(home: str, env: str, share: float, seed: int) -> float:
    sweep = Path(home, f"{env}_{share}_{seed}")
    task = f"env.id={env}", f"stop.timesteps_total={BUDGETS[env]}", f"seed={100 * seed}"
    chosen = f"hydra.sweeper.replaced_share={share}", f"hydra.sweeper.seed={seed}"
    seconds_for(home, *SWEEP, *chosen, *task, f"hydra.sweep.dir={sweep}")
    best = yaml.safe_load((sweep / "best.yaml").read_text())
    again = {"resume": best["run_dir"], "evaluation.episodes": 100}
    with rlkit.Trainer(None, again) as trainer:
        return trainer.evaluate()["evaluation/return_mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", help=f"any of {', '.join(BUDGETS)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    print("| env | method | median | each seed |\n|---|---|---|---|")
    with TemporaryDirectory() as home:
        for env, (method, share) in product(options.envs or BUDGETS, METHODS.items()):
            returns = [best_return(home, env, share, seed) for seed in options.seeds]
            each = ", ".join(f"{value:.0f}" for value in returns)
            print(f"| {env} | {method} | **{median(returns):.0f}** | {each} |", flush=True)


if __name__ == "__main__":
    main()
