"""Final training returns, seed by seed: `python -m benchmarks.learning [SUITE ...]`.

To measure a run of your own, give its arguments after `--`.
"""

import argparse
from statistics import median
from tempfile import TemporaryDirectory

import rlkit

SUITES = {
    "cartpole": ["+experiment=cartpole"],
    "defaults": [
        "env=cartpole stop.timesteps_total=100_000",
        "env=acrobot stop.timesteps_total=500_000",
        "env=lunar_lander",
        "+experiment=pendulum",
    ],
    "memory": [
        *(f"+experiment=cartpole_memory model={model}" for model in ("lstm", "attention", "mlp")),
        "+experiment=recall",
        "+experiment=recall model.attention_memory_training=8",
        *(f"+experiment=popgym_repeat_previous model={m}" for m in ("lstm", "attention", "mlp")),
    ],
    "pixels": ["+experiment=minatar_breakout", "+experiment=minatar_breakout_resnet"],
    "curiosity": [
        "+experiment=mountaincar_curiosity",
        "+experiment=mountaincar_curiosity callbacks=[]",
        "+experiment=mountaincar_curiosity stop.timesteps_total=200_000",
        "+experiment=mountaincar_curiosity stop.timesteps_total=200_000 callbacks=[]",
    ],
}
SILENT = ["quiet=true", "tracking.enabled=false", "num_threads=1"]


def measure(run: str, seeds: list[int]) -> str:
    returns, steps = [], []
    for seed in seeds:
        with TemporaryDirectory() as directory:
            overrides = [*SILENT, *run.split(), f"seed={seed}"]
            last = rlkit.train(overrides=overrides, run_dir=directory).metrics
        returns.append(last["episode/return_mean"])
        steps.append(last["timesteps_total"])
    span = " to ".join(f"{count:,}" for count in sorted({min(steps), max(steps)}))
    each = ", ".join(f"{value:.4g}" for value in returns)
    return f"| `{run}` | {span} | **{median(returns):.4g}** | {each} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="*", help=f"any of {', '.join(SUITES)}, or key=value ...")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    names = options.what or list(SUITES)
    runs = [" ".join(names)]
    if set(names) <= set(SUITES):
        runs = [run for name in names for run in SUITES[name]]
    print("| run | steps | median | each seed |\n|---|---|---|---|")
    for run in runs:
        print(measure(run, options.seeds), flush=True)


if __name__ == "__main__":
    main()
