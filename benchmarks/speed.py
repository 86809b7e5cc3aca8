"""rlkit beside Stable-Baselines3: `python -m benchmarks.speed [WORKLOAD ...]`."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks.commands import ROOT
from benchmarks.contestants import CONTESTANTS
from benchmarks.workloads import WORKLOADS

ROUNDS = 3


class Measurement(NamedTuple):
    steps_per_s: float
    first_iteration_s: float
    """From starting the process to the end of the warm-up iteration."""
    peak_mb: float


def peak_megabytes(process: psutil.Popen) -> float:
    """Resident memory of the process and its children together."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.25)
    return peak / 1e6


def measure(library: str, workload: str, threads: int, seconds: float, home: str) -> Measurement:
    arguments = map(str, (library, workload, threads, seconds))
    environment = {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": f"{home}/kernels"}
    started = time.perf_counter()
    with open(f"{home}/stderr", "w+") as errors, ThreadPoolExecutor(1) as pool:  # noqa: PTH123
        process = psutil.Popen(
            [sys.executable, "-m", "benchmarks.contestants", *arguments],
            cwd=home,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        peak = pool.submit(peak_megabytes, process)
        process.stdout.readline()
        first_iteration_s = time.perf_counter() - started
        output = process.stdout.read()
        peak_mb = peak.result()
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{library} failed on {workload}:\n{errors.read()}")
    return Measurement(float(output), first_iteration_s, peak_mb)


def compare(workload: str, seconds: float) -> str:
    """One row of the table. The very first run finds no compiled kernels and no MLflow store."""
    thread_counts = sorted({1, len(os.sched_getaffinity(0))})
    with TemporaryDirectory() as home:
        cold = measure("rlkit", workload, 1, 0, home)
        threads = {
            library: max(
                thread_counts,
                key=lambda count: measure(library, workload, count, seconds, home).steps_per_s,
            )
            for library in CONTESTANTS
        }
        rounds = [
            [measure(library, workload, threads[library], seconds, home) for library in CONTESTANTS]
            for _ in range(ROUNDS)
        ]
    ratios = [ours.steps_per_s / theirs.steps_per_s for ours, theirs in rounds]
    ours, theirs = (
        Measurement(*map(median, zip(*side, strict=True))) for side in zip(*rounds, strict=True)
    )
    return (
        f"| `{workload}` | **{median(ratios):.1f}x** ({min(ratios):.1f} to {max(ratios):.1f}) "
        f"| {ours.steps_per_s:,.0f} / {theirs.steps_per_s:,.0f} "
        f"| {threads['rlkit']} / {threads['sb3']} "
        f"| {ours.first_iteration_s:.1f} ({cold.first_iteration_s:.1f} cold) "
        f"/ {theirs.first_iteration_s:.1f} | {ours.peak_mb:.0f} / {theirs.peak_mb:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=4, help="least time of one measurement")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    print("| workload | ratio (range) | steps/s | threads | s to first iteration | peak MB |")
    print("|---|---|---|---|---|---|")
    for workload in options.workloads or WORKLOADS:
        print(compare(workload, options.seconds), flush=True)


if __name__ == "__main__":
    main()
