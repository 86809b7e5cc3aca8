"""The GPU tests and timings: `python -m benchmarks.gpu [tests] [WORKLOAD ...]`.

It needs no MLflow, and runs everything in this process with tracking off.
"""

import argparse
import io
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import torch

from benchmarks.commands import ROOT
from benchmarks.contestants import rlkit, sb3
from benchmarks.workloads import WORKLOADS, Workload

ROUNDS, SECONDS = 3, 1.0
_TESTS = "algorithms", "distributed/test_learners.py", "checkpoints", "sampling"
_TENSOR = replace(WORKLOADS["wide"], env="tensor_cartpole", vectorize="tensor")
ON_GPU = {
    "small": WORKLOADS["small"],
    "wide": WORKLOADS["wide"],
    "wide-tensor": _TENSOR,
    "huge-tensor": replace(_TENSOR, copies=8192, minibatch=131_072),
}


def contestants(work: Workload) -> dict[str, Callable[[], float]]:
    def ours(*arguments: str, device: str = "cuda") -> Callable[[], float]:
        own = replace(work, ours=(*arguments, "tracking.enabled=false"))
        return partial(rlkit.run, own, 1, SECONDS, device)

    found = {
        "CUDA graphs": ours(),
        "with compile=true": ours("compile=true"),
        "eager": ours("fast_path=false"),
    }
    if work.vectorize != "tensor":
        found["the CPU kernel"] = ours(device="cpu")
        found["Stable-Baselines3"] = partial(sb3.run, work, 1, SECONDS, "cuda")
    return found


def compare(name: str) -> None:
    runs, noise = contestants(ON_GPU[name]), io.StringIO()
    with TemporaryDirectory() as home, chdir(home), redirect_stdout(noise), redirect_stderr(noise):
        rounds = [{label: run() for label, run in runs.items()} for _ in range(ROUNDS)]
    for label in runs:
        ratios = [rates[label] / rates["eager"] for rates in rounds]
        print(
            f"| `{name}` | {label} | {median(rates[label] for rates in rounds):,.0f} "
            f"| {median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}) |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="*", help=f"any of tests, {', '.join(ON_GPU)}")
    what = parser.parse_args().what or ["tests", *ON_GPU]
    if unknown := set(what) - {"tests", *ON_GPU}:
        parser.error(f"no such workload: {', '.join(unknown)}")
    if not torch.cuda.is_available():
        sys.exit("torch sees no CUDA device.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    status = 0
    if "tests" in what:
        options = "-q", "--tb=short", "-m", "gpu", "-n", str(min(8, os.cpu_count() or 1))
        tests = (f"tests/{path}" for path in _TESTS)
        status = subprocess.call([sys.executable, "-m", "pytest", *options, *tests], cwd=ROOT)
    print("| workload | path | steps/s | times eager (range) |\n|---|---|---|---|")
    for name in ON_GPU:
        if name in what:
            compare(name)
    sys.exit(status)


if __name__ == "__main__":
    main()
