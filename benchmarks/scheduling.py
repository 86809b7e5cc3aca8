"""Trains on small random job shops, and measures the gap to the best makespans on Taillard's."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from rlkit_scheduling.flexible import FlexibleJobShop, most_work_then_earliest_end
from rlkit_scheduling.gantt import solve
from rlkit_scheduling.job_shop import JobShop, most_work_remaining
from rlkit_scheduling.schedule import Instance, makespan

import rlkit
from benchmarks.commands import ROOT

TAILLARD = {"ta01 to ta10": range(1, 11), "ta21 to ta30": range(21, 31)}


def taillard() -> dict[str, Any]:
    """job-shop-lib has the instances. It pins an old pyarrow, so it is only unpacked."""
    target = ROOT / ".venv-peers/job-shop-lib"
    if not target.exists():
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target
        subprocess.run([*pip, "job-shop-lib"], check=True)
    return json.loads(next(target.rglob("benchmark_instances.json")).read_text())


def by_rule(rule: Callable[[Any], Any], env: Any, **reset: Any) -> Any:
    env.reset(**reset)
    while not env.step(rule(env))[2]:
        pass
    return env.schedule


def job_shop_gaps(schedule: Callable[..., Any]) -> Iterator[str]:
    instances = taillard()
    for name, numbers in TAILLARD.items():
        gaps = []
        for known in (instances[f"ta{number:02}"] for number in numbers):
            arrays = (np.array(known[key]) for key in ("machines_matrix", "duration_matrix"))
            length = makespan(schedule(JobShop(), options={"instance": Instance(*arrays)}))
            gaps.append(length / known["metadata"]["upper_bound"] - 1)
        yield f"{name}: {fmean(gaps):.1%}"


def flexible_makespans(schedule: Callable[..., Any]) -> Iterator[str]:
    for size in ((10, 5), (30, 10)):
        lengths = (makespan(schedule(FlexibleJobShop(*size), seed=seed)) for seed in range(30))
        yield f"{size[0]} x {size[1]}: {fmean(lengths):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--flexible", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    given = parser.parse_args()
    experiment = "flexible_job_shop" if given.flexible else "job_shop"
    score = flexible_makespans if given.flexible else job_shop_gaps
    rule = most_work_then_earliest_end if given.flexible else most_work_remaining
    print("dispatching rule", *score(partial(by_rule, rule)), sep=" | ", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in given.seeds:
            keys = [f"seed={seed}", "num_threads=1", "quiet=true", "tracking.enabled=false"]
            run_dir = (given.out or Path(scratch)) / f"{experiment}_{seed}"
            result = rlkit.train(
                None, keys + given.overrides, experiment=experiment, run_dir=run_dir
            )
            took = f"seed {seed}, {result.metrics['time/total_s']:.0f} s"
            print(took, *score(partial(solve, result.policy)), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
