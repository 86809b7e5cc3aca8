"""Runs that are killed, and runs that go on: `python -m benchmarks.endurance`."""

import argparse
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from mlflow import MlflowClient

from benchmarks.commands import results, seconds_for, start

KILLS, ITERATIONS, BATCH = 20, 40, 1024
SETTINGS = "sampler=workers", f"algorithm.train_batch_size={BATCH}"


def wait_for_rows(process: psutil.Process, run_dir: Path, rows: int) -> None:
    path = run_dir / "result.jsonl"
    while not path.exists() or path.read_bytes().count(b"\n") < rows:
        if process.status() == psutil.STATUS_ZOMBIE:
            sys.exit(f"The run in {run_dir} ended early.")
        time.sleep(0.02)


def kills(home: str) -> None:
    """Each run is killed once: one in four while starting, and the others while training."""
    luck, expected = random.Random(0), [BATCH * n for n in range(1, ITERATIONS + 1)]
    for trial in range(KILLS):
        run_dir = Path(home, f"run{trial}")
        # With a checkpoint after every iteration, many kills land in the middle of one.
        budget = f"stop.iterations={ITERATIONS}", "checkpoints.every_iterations=1"
        with start(home, *SETTINGS, *budget, f"hydra.run.dir={run_dir}") as process:
            while not (run_dir / "config.yaml").exists():
                time.sleep(0.01)
            if trial % 4:
                wait_for_rows(psutil.Process(process.pid), run_dir, luck.randrange(1, ITERATIONS))
            time.sleep(luck.uniform(0, 0.05 if trial % 4 else 3))
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
        killed_at = len(results(run_dir))
        seconds_for(home, f"resume={run_dir}")

        client = MlflowClient(f"sqlite:///{home}/outputs/mlflow.db")
        (experiment,) = client.search_experiments(filter_string="name = 'rlkit'")
        runs = client.search_runs([experiment.experiment_id])
        (run,) = (run for run in runs if run.data.tags["run_dir"] == str(run_dir))
        logged = client.get_metric_history(run.info.run_id, "iteration")
        assert [row["timesteps_total"] for row in results(run_dir)] == expected
        assert sorted(point.step for point in logged) == expected
        assert (run.info.status, len(runs)) == ("FINISHED", trial + 1)
        assert not [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE]
        print(f"kill {trial + 1}, after iteration {killed_at}: resumed and finished", flush=True)


def memory(home: str) -> None:
    """Resident memory of the training process, its two workers and the MLflow helper."""
    run_dir, sizes = Path(home, "run"), []
    with start(home, *SETTINGS, "stop.timesteps_total=null", f"hydra.run.dir={run_dir}") as started:
        process = psutil.Process(started.pid)
        for iteration in (100, 1000):
            wait_for_rows(process, run_dir, iteration)
            sizes.append(sum(p.memory_info().rss for p in [process, *process.children()]) / 1e6)
        started.terminate()
    growth = 100 * (sizes[1] / sizes[0] - 1)
    print(f"{sizes[0]:.0f} MB at iteration 100, {sizes[1]:.0f} MB at 1,000: {growth:+.1f}%")


def main() -> None:
    checks = {check.__name__: check for check in (kills, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=checks)
    only = parser.parse_args().only
    for name in [only] if only else checks:
        with TemporaryDirectory() as home:
            checks[name](home)


if __name__ == "__main__":
    main()
