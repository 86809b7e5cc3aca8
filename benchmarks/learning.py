"""Final returns, seed by seed: `python -m benchmarks.learning [SUITE ...]`.

To measure a run of your own, give its arguments after `--`.
"""

import argparse
from statistics import median
from tempfile import TemporaryDirectory

import rlkit

SUITES = {
    "cartpole": ["+experiment=cartpole"],
    "memory": [
        *(f"+experiment=cartpole_memory model={model}" for model in ("lstm", "attention", "mlp")),
        "+experiment=recall",
        "+experiment=recall model.attention_memory_training=8",
        *(f"+experiment=popgym_repeat_previous model={m}" for m in ("lstm", "attention", "mlp")),
    ],
    "algorithms": [
        *(f"+experiment=cartpole_{name}" for name in ("a2c", "dqn", "pqn")),
        *(f"+experiment=pendulum_{name}" for name in ("sac", "td3")),
    ],
    "cue": ["+experiment=cue", "+experiment=cue_attention"],
    "repeat_first": [
        "+experiment=popgym_repeat_previous env.id=popgym:popgym-RepeatFirstHard-v0 "
        "model.lstm_use_prev_action=true model.lstm_cell_size=32 stop.timesteps_total=3_000_000 "
        "auto_defaults=false"
    ],
    "sac": ["+experiment=halfcheetah_sac"],
    "replay": [
        "+experiment=bit_flip",
        "+experiment=bit_flip algorithm.hindsight=null",
        *(f"+experiment=cartpole_memory_dqn model={model}" for model in ("lstm", "mlp")),
    ],
    "pixels": ["+experiment=minatar_breakout", "+experiment=minatar_breakout_resnet"],
    "curiosity": [
        "+experiment=mountaincar_curiosity",
        "+experiment=mountaincar_curiosity callbacks=[]",
        "+experiment=mountaincar_curiosity stop.timesteps_total=200_000",
        "+experiment=mountaincar_curiosity stop.timesteps_total=200_000 callbacks=[]",
    ],
    "constrained": ["+experiment=rough_road", "+experiment=rough_road callbacks=[]"],
}
SILENT = ["quiet=true", "tracking.enabled=false", "num_threads=1"]
HEADER = "| run | steps | median | each seed |\n|---|---|---|---|"

History = list[dict[str, float]]


def histories(run: str, seeds: list[int]) -> list[History]:
    def history(seed: int) -> History:
        with TemporaryDirectory() as directory:
            overrides = [*SILENT, *run.split(), f"seed={seed}"]
            return rlkit.train(overrides=overrides, run_dir=directory).history

    return [history(seed) for seed in seeds]


def table_row(run: str, each_seed: list[History]) -> str:
    """The last evaluation's return if the run has any, and otherwise the training return."""
    lasts = [history[-1] for history in each_seed]
    returns = [last.get("evaluation/return_mean", last["episode/return_mean"]) for last in lasts]
    steps = [last["timesteps_total"] for last in lasts]
    span = " to ".join(f"{count:,}" for count in sorted({min(steps), max(steps)}))
    each = ", ".join(f"{value:.4g}" for value in returns)
    if "evaluation/success_rate" in lasts[0]:
        each += "; success " + ", ".join(f"{last['evaluation/success_rate']:g}" for last in lasts)
    if "episode/cost" in lasts[0]:
        each += "; costs " + ", ".join(f"{last['episode/cost']:.3g}" for last in lasts)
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
    print(HEADER)
    for run in runs:
        print(table_row(run, histories(run, options.seeds)), flush=True)


if __name__ == "__main__":
    main()
