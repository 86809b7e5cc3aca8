"""What workers gain, and what tracking and starting cost: `python -m benchmarks.overheads`."""

import argparse
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from time import sleep

import psutil

from benchmarks.commands import results, seconds_for, spread, start

ROUNDS = 3
UNTRACKED = "tracking.enabled=false"


def workers(home: str) -> Iterator[str]:
    def sampling_seconds(count: int) -> float:
        run_dir = mkdtemp(dir=home)
        split = f"sampler.num_workers={count}", f"sampler.num_envs_per_worker={16 // max(1, count)}"
        env = "env.id=benchmarks.burning_env:Burning"
        seconds_for(home, env, *split, UNTRACKED, "stop.iterations=3", f"hydra.run.dir={run_dir}")
        return sum(row["time/sample_s"] for row in results(Path(run_dir))[1:])

    ratios = [sampling_seconds(0) / sampling_seconds(2) for _ in range(ROUNDS)]
    yield f"sampling rate with 2 workers, as a multiple of in-process: {spread(ratios)}"


def tracking(home: str) -> Iterator[str]:
    seconds_for(home, "stop.iterations=1")  # creates the store
    for run in ("+experiment=cartpole", "stop.timesteps_total=400_000"):
        pairs = [(seconds_for(home, run), seconds_for(home, run, UNTRACKED)) for _ in range(5)]
        extra = spread([100 * (tracked / plain - 1) for tracked, plain in pairs])
        yield f"{run}: {spread([plain for _, plain in pairs])} s untracked, {extra}% more tracked"


def sweep(home: str) -> Iterator[str]:
    jobs = "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=4", "seed=0,1,2,3"
    process = psutil.Process(start(home, *jobs, "stop.seconds=20").pid)
    peak = 0
    parts: list[int] = []
    while process.status() != psutil.STATUS_ZOMBIE:
        with suppress(psutil.Error):
            sizes = [
                p.memory_info().rss // 10**6 for p in (process, *process.children(recursive=True))
            ]
            peak, parts = max((peak, parts), (sum(sizes), sizes))
        sleep(0.5)
    yield f"a tracked sweep of 4 parallel jobs: {peak} MB at most, in processes of {parts}"


def batches(home: str) -> Iterator[str]:
    def seconds_and_kilobytes(size: int) -> tuple[float, int]:
        run_dir = mkdtemp(dir=home)
        sizes = f"algorithm.train_batch_size={size}", "sampler.num_envs_per_worker=512"
        short = "stop.iterations=2", "algorithm.num_sgd_iter=1", f"hydra.run.dir={run_dir}"
        usage = os.wait4(start(home, "env.vectorize=native", *sizes, *short, UNTRACKED).pid, 0)[2]
        return size / results(Path(run_dir))[-1]["time/steps_per_s"], usage.ru_maxrss

    rounds = [list(map(seconds_and_kilobytes, (512, 200_000, 2_000_000))) for _ in range(ROUNDS)]
    time = spread([large[0] / small[0] for _, small, large in rounds])
    memory = spread([(large[1] - tiny[1]) / (small[1] - tiny[1]) for tiny, small, large in rounds])
    yield f"at 10 times the batch: {time} times the time, and {memory} times the added memory"


def answers(home: str) -> Iterator[str]:
    for argument, status in (("command=plan", 0), ("--help", 0), ("algorithm.gama=1", 2)):
        times = [seconds_for(home, argument, status=status) for _ in range(ROUNDS)]
        yield f"{argument}: {spread(times)} s"


def main() -> None:
    measures = {
        measure.__name__: measure for measure in (workers, tracking, sweep, batches, answers)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=measures)
    only = parser.parse_args().only
    for name in [only] if only else measures:
        with TemporaryDirectory() as home:
            for line in measures[name](home):
                print(line, flush=True)


if __name__ == "__main__":
    main()
