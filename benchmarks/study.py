"""A study that is killed twice and extended once: `python -m benchmarks.study DIR`.

It then checks each run against the config that it shows, and works out the report's figures
again from the files, with none of the report's code.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import yaml
from mlflow import MlflowClient
from scipy.stats import bootstrap, mannwhitneyu, trim_mean

import rlkit
from benchmarks.commands import results, seconds_for, start

ENVS, RATES, SEEDS = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1"), (2e-4, 2e-3), 6
SWEEP = (
    *("-m", "hydra/launcher=joblib", "hydra.sweep.dir=study", "stop.timesteps_total=100_000"),
    *(f"env.id={','.join(ENVS)}", f"optimizer.lr={','.join(map(str, RATES))}", "seed=0,1,2,3,4"),
    *("checkpoints.every_iterations=5", "auto_defaults=false"),
)


def kill_after(home: str, runs: int, *arguments: str) -> None:
    """With its jobs and its tracking helper, as a power cut would."""
    sweep = start(home, *arguments)
    while len(list(Path(home).glob("study/*/checkpoints"))) < runs:
        if sweep.poll() is not None:
            sys.exit("the sweep ended before it could be killed")
        time.sleep(0.1)
    time.sleep(random.uniform(0.2, 1))
    family = [parent := psutil.Process(sweep.pid), *parent.children(recursive=True)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    sweep.wait()


def final_returns(home: Path) -> dict[tuple[str, float], list[float]]:
    """A run's first iterations, before any checkpoint, must be what its config gives alone."""
    finals, jobs, resumed = defaultdict(list), [], 0
    for path in home.glob("study/*/config.yaml"):
        config, rows = yaml.safe_load(path.read_text()), results(path.parent)
        record = json.loads(path.with_name("run.json").read_text())
        env, rate, seed = config["env"]["id"], config["optimizer"]["lr"], config["seed"]
        alone = {"optimizer.lr": rate, "seed": seed, "stop.iterations": 2, "device": "cpu"}
        alone |= {"quiet": True, "tracking.enabled": False}
        again = rlkit.train(env, alone, run_dir=home / "checks" / path.parent.name)
        assert again.metrics["loss/value"] == rows[1]["loss/value"], path
        assert {row["train/lr"] for row in rows} == {rate}, path
        assert [row["iteration"] for row in rows] == list(range(1, len(rows) + 1)), path
        assert (record["status"], rows[-1]["timesteps_total"] >= 100_000) == ("FINISHED", True), (
            path
        )
        resumed += "resume.1" in record["tags"]
        jobs.append((env, rate, seed))
        finals[env, rate].append(rows[-1]["episode/return_mean"])
    assert sorted(jobs) == sorted(product(ENVS, RATES, range(SEEDS)))
    print(f"{len(jobs)} runs finished under the configs that they show, {resumed} after a resume")
    return finals


def recompute(finals: dict[tuple[str, float], list[float]], page: str) -> None:
    def iqm(*envs: np.ndarray, axis: int = -1) -> np.ndarray:
        return trim_mean(np.concatenate(envs, axis), 0.25, axis)

    def improvement(*envs: np.ndarray, axis: int = -1) -> np.ndarray:
        pairs = zip(envs[: len(ENVS)], envs[len(ENVS) :], strict=True)
        wins = [mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic for x, y in pairs]
        return np.mean(wins, 0) / SEEDS**2

    def scaled(env: str, rate: float) -> np.ndarray:
        pooled = np.array([finals[env, each] for each in RATES])
        return (np.array(finals[env, rate]) - pooled.min()) / np.ptp(pooled)

    scores = {rate: [scaled(env, rate) for env in ENVS] for rate in RATES}
    worse, better = sorted(scores.values(), key=lambda envs: float(iqm(*envs)))
    figures = [
        (f"{env}, lr {rate}", iqm, [np.array(x)]) for (env, rate), x in sorted(finals.items())
    ]
    figures += [(f"normalised IQM, lr {rate}", iqm, envs) for rate, envs in scores.items()]
    for name, statistic, data in [*figures, ("improvement", improvement, better + worse)]:
        middle = float(statistic(*data))
        spelt = f"{middle:,.0f}" if abs(middle) >= 1000 else f"{middle:.4g}"
        assert f"<td>{spelt} [" in page, name
        low, high = bootstrap(data, statistic, method="percentile", rng=0).confidence_interval
        theirs = "] or [".join(x.partition("]")[0] for x in page.split(f"<td>{spelt} [")[1:])
        print(f"{name}: {spelt}; SciPy's interval [{low:.4g}, {high:.4g}], the report's [{theirs}]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    (directory := parser.parse_args().directory.resolve()).mkdir()
    kill_after(home := str(directory), 7, *SWEEP)
    kill_after(home, 18, "resume=study")
    seconds_for(home, *SWEEP)
    seconds_for(home, "resume=study", "seed=0,1,2,3,4,5")
    seconds_for(home, "command=report", "runs=study")
    client = MlflowClient(f"sqlite:///{directory}/outputs/mlflow.db")
    tracked = client.search_runs([each.experiment_id for each in client.search_experiments()])
    print("In MLflow, with the parent:", dict(Counter(run.info.status for run in tracked)))
    recompute(final_returns(directory), (directory / "study/report.html").read_text("utf-8"))


if __name__ == "__main__":
    main()
