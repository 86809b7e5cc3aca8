"""`python -m benchmarks.mjlab [--seeds ...]` prints the manual's table, and draws its curves."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.commands import ROOT, spread
from benchmarks.learning import History
from benchmarks.peers import python_with

TASK, COPIES, ITERATIONS = "Mjlab-Cartpole-Balance", 64, 100
RETURN, SECONDS = "episode/return_mean", "time/total_s"


def train(seed: int) -> dict[str, History]:
    """Side by side on a core each, so that both meet the same machine. Then they swap cores."""
    python = python_with("mjlab", ["mjlab==1.6.1", "-e", ROOT, "-e", ROOT / "plugins/mjlab"])
    ours = "+experiment=mjlab_cartpole device=cpu tracking.enabled=false hydra.run.dir=."
    commands = {
        "rlkit": f"rlkit {ours} num_threads=1 stop.iterations={ITERATIONS} seed={seed}",
        "rsl_rl": f"benchmarks.mjlab.peer {TASK} {COPIES} {ITERATIONS} {seed}",
    }
    cores, processes = sorted(os.sched_getaffinity(0)), []
    with TemporaryDirectory() as home:
        for index, (name, command) in enumerate(commands.items()):
            Path(home, name).mkdir()
            core = str(cores[(index + seed) % len(cores)])
            process = subprocess.Popen(
                ["taskset", "--cpu-list", core, python, "-m", *command.split()],
                cwd=Path(home, name),
                env=os.environ | {"PYTHONPATH": str(ROOT), "WANDB_MODE": "disabled"},
                stdout=subprocess.DEVNULL,
            )
            processes.append(process)
        if any([process.wait() for process in processes]):  # noqa: C419
            raise SystemExit("A run failed. Its error is above.")
        lines = {n: Path(home, n, "result.jsonl").read_text().splitlines() for n in commands}
    return {name: list(map(json.loads, rows)) for name, rows in lines.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    runs = [train(seed) for seed in parser.parse_args().seeds]
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    print("| library | median return | each seed | seconds |\n|---|---|---|---|")
    for index, name in enumerate(runs[0]):
        finals, seconds = ([run[name][-1][key] for run in runs] for key in (RETURN, SECONDS))
        each = ", ".join(f"{final:.1f}" for final in finals)
        print(f"| {name} | **{median(finals):.1f}** | {each} | {spread(seconds)} |")
        for run in runs:
            points = [(row["timesteps_total"], row[RETURN]) for row in run[name] if RETURN in row]
            label = name if run is runs[0] else None
            axes.plot(*zip(*points, strict=True), color=f"C{index}", linewidth=1, label=label)
    axes.set(xlabel="env steps", ylabel="return, mean of the latest 100 episodes")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs/images/mjlab.png", dpi=100)


if __name__ == "__main__":
    main()
