"""The GPU tests, timings and Pong, most important first: `python -m benchmarks.gpu [PART ...]`.

Each part is a process that is given under ten minutes. None needs MLflow.
"""

import argparse
import io
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import torch

import rlkit
from benchmarks.commands import ROOT
from benchmarks.contestants import rlkit as ours
from benchmarks.contestants import sb3
from benchmarks.workloads import WORKLOADS, Workload

PART_LIMIT_S, PONG_LIMIT_S = 570, 480
_TESTS = (
    "algorithms",
    "backends",
    "checkpoints",
    "distributed/test_learners.py",
    "learning",
    "sampling",
    "training",
)
_SMALL, _WIDE = WORKLOADS["small"], WORKLOADS["wide"]
_TENSOR = WORKLOADS["wide-tensor"]
_ATTENTION = "model.use_attention=true", "model.vf_share_memory=true"
_PLUGIN = "algorithm.name=benchmarks.custom_model:OwnPPO"

GRAPHS = {"CUDA graphs": (), "eager": ("fast_path=false",)}
DEVICES = GRAPHS | {"the CPU": ("device=cpu",), "device=auto": ("device=auto",)}
FASTEST = GRAPHS | {"bf16": ("precision=bf16",), "with compile=true": ("compile=true",)}
TIMINGS: dict[str, dict[str, tuple[Workload, dict[str, tuple[str, ...]]]]] = {
    "graphs": {
        "lstm": (WORKLOADS["lstm"], DEVICES),
        "attention": (replace(WORKLOADS["lstm"], lstm=None, ours=_ATTENTION), DEVICES),
        "dqn": (WORKLOADS["dqn"], DEVICES),
        "sac": (WORKLOADS["sac"], DEVICES),
        "plugin": (replace(_SMALL, ours=(_PLUGIN,)), DEVICES),
    },
    "tensors": {
        "wide-tensor": (_TENSOR, FASTEST),
        "huge-tensor": (replace(_TENSOR, copies=8192, minibatch=131_072), FASTEST),
        "lstm-tensor": (
            replace(
                _TENSOR,
                copies=4096,
                steps=32,
                minibatch=32_768,
                lstm=64,
                ours=("model.max_seq_len=32",),
            ),
            GRAPHS,
        ),
    },
    "ppo": {"small": (_SMALL, DEVICES | FASTEST), "wide": (_WIDE, DEVICES | FASTEST)},
}
PARTS = "tests", "graphs", "tensors", "ppo", "pong"


def compare(name: str, work: Workload, variants: dict[str, tuple[str, ...]], device: str) -> None:
    rounds, seconds = (3, 1.0) if device == "cuda" else (1, 0.01)
    runs: dict[str, Callable[[], float]] = {}
    for label, arguments in variants.items():
        chosen = next((a.removeprefix("device=") for a in arguments if "device=" in a), device)
        own = replace(work, ours=(*work.ours, *arguments, "tracking.enabled=false"))
        runs[label] = partial(ours.run, own, 1, seconds, chosen)
    if name in TIMINGS["ppo"]:
        runs["Stable-Baselines3"] = partial(sb3.run, work, 1, seconds, device)
    # Notices stay in sight: one of them says when a graph has fallen back.
    with TemporaryDirectory() as home, chdir(home), redirect_stdout(io.StringIO()):
        results = [{label: run() for label, run in runs.items()} for _ in range(rounds)]
    for label in runs:
        ratios = [rates[label] / rates["eager"] for rates in results]
        print(
            f"| `{name}` | {label} | {median(rates[label] for rates in results):,.0f} "
            f"| {median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}) |",
            flush=True,
        )


def pong(device: str) -> None:
    started = time.perf_counter()
    options = {"device": device, "tracking.enabled": False, "stop.seconds": PONG_LIMIT_S}
    options |= {"stop.iterations": 1, "algorithm.num_sgd_iter": 1} if device == "cpu" else {}
    with TemporaryDirectory() as home:
        result = rlkit.train(None, options, experiment="atari_pong", run_dir=home)
    score, steps = result.metrics.get("episode/return_mean"), result.metrics["timesteps_total"]
    seconds = time.perf_counter() - started
    print(f"Pong: {result.stop_reason}, a score of {score}, {steps:,} steps, {seconds:.0f} s")


def run_part(part: str, device: str) -> int:
    if part == "tests":
        options = "-q", "--tb=short", "-m", "gpu", "-n", str(min(8, os.cpu_count() or 1))
        tests = (f"tests/{path}" for path in _TESTS)
        return subprocess.call([sys.executable, "-m", "pytest", *options, *tests], cwd=ROOT)
    if part == "pong":
        pong(device)
        return 0
    print("| workload | run | steps/s | times eager (range) |\n|---|---|---|---|")
    for name, (work, variants) in TIMINGS[part].items():
        compare(name, work, variants, device)
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--rehearse", action="store_true", help="briefly, on the CPU")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if not (options.rehearse or torch.cuda.is_available()):
        sys.exit("torch sees no CUDA device. --rehearse runs without one.")
    if options.here:
        (part,) = options.parts
        sys.exit(run_part(part, "cpu" if options.rehearse else "cuda"))
    failed = []
    for part in options.parts or PARTS:
        where = "the CPU" if options.rehearse else torch.cuda.get_device_name()
        print(f"\n{part}, on {where} with torch {torch.__version__}", flush=True)
        command = [sys.executable, "-m", "benchmarks.gpu", "--here", part]
        try:
            command += ["--rehearse"] * options.rehearse
            subprocess.run(command, check=True, timeout=PART_LIMIT_S)
        except subprocess.SubprocessError as error:
            failed.append(f"{part}: {error}")
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
