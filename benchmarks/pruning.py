"""What a pruner saves: `python -m benchmarks.pruning`.

The same search runs with and without one, from several seeds of the sampler. Each winner is then
trained on fresh seeds, since a search's best value is partly luck.
"""

import argparse
import shlex
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import yaml

import rlkit
from benchmarks.commands import seconds_for

SEARCH = (
    *("-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=30", "tracking.enabled=false"),
    *("env=acrobot", "stop.timesteps_total=60_000", "num_threads=1", "auto_defaults=false"),
    *("algorithm.train_batch_size=1000", "optimizer.lr=tag(log,interval(1e-5,3e-2))"),
    *("algorithm.gamma=0.9,0.97,0.99,0.997", "algorithm.num_sgd_iter=range(1,11)"),
)


def search(home: str, pruner: str, seed: int) -> tuple[int, float, float]:
    """The steps in all, the best trial's return, and its mean return on fresh seeds."""
    sweep, fresh = Path(home, f"{pruner}{seed}"), Path(home, f"{pruner}{seed}_fresh")
    chosen = f"hydra.sweeper.pruner={pruner}", f"hydra.sweeper.seed={seed}", f"seed={seed}"
    seconds_for(home, *SEARCH, *chosen, f"hydra.sweep.dir={sweep}")
    best = yaml.safe_load((sweep / "best.yaml").read_text())
    words = shlex.split(best["on_fresh_seeds"])
    seconds_for(home, *words[words.index("command=rerun") - 1 :], f"hydra.sweep.dir={fresh}")
    steps = rlkit.load_runs(sweep).groupby("run")["timesteps_total"].max().sum()
    returns = rlkit.load_runs(fresh).groupby("run")["episode/return_mean"].last()
    return int(steps), best["value"], fmean(returns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pruners", nargs="+", default=["null", "successive_halving"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    print(
        "| pruner | steps | best trial's return | the same on five fresh seeds |\n|---|---|---|---|"
    )
    with TemporaryDirectory() as home:
        for pruner in arguments.pruners:
            columns = zip(*(search(home, pruner, seed) for seed in arguments.seeds), strict=True)
            cells = (
                f"**{median(column):{form}}** ({'; '.join(f'{x:{form}}' for x in column)})"
                for column, form in zip(columns, (",.0f", ".1f", ".1f"), strict=True)
            )
            print(f"| `{pruner}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
