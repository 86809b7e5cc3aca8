"""Memories on POPGym: `python -m benchmarks.memory [ROW ...]`.

The last policy plays 200 episodes with its likeliest action. A row's steps are set so that its runs
take about as much CPU time as those of `model=memory`.
"""

import argparse
import time
from itertools import product
from tempfile import TemporaryDirectory

import rlkit
from benchmarks.learning import SILENT

TASKS = "RepeatPreviousMedium", "RepeatPreviousHard", "AutoencodeEasy", "CountRecallEasy"
FAMILY = "+experiment=popgym"
ROWS = {  # the keys, and the steps
    "memory": (FAMILY, 1_000_000),
    "lstm": (f"{FAMILY} model=lstm", 500_000),
    # Its usual window of 50 would not reach the answers.
    "attention": (f"{FAMILY} model=attention model.attention_memory_training=128", 400_000),
    "defaults": ("model=memory", 500_000),
}
PLAIN = [*SILENT, "device=cpu", "sampler.num_workers=0"]


def final_return(task: str, keys: str, steps: int, seed: int) -> tuple[float, float]:
    """Return it, and the CPU minutes that training took, with its start-up."""
    overrides = [*PLAIN, *keys.split(), f"env.id=popgym:popgym-{task}-v0", f"seed={seed}"]
    overrides += [f"stop.timesteps_total={steps}", "evaluation.episodes=200"]
    started = time.process_time()
    with TemporaryDirectory() as home, rlkit.Trainer(None, overrides, run_dir=home) as trainer:
        trainer.fit()
        minutes = (time.process_time() - started) / 60
        return trainer.evaluate()["evaluation/return_mean"], minutes


def table_row(name: str, task: str, seed: int) -> str:
    keys, steps = ROWS[name]
    value, minutes = final_return(task, keys, steps, seed)
    return f"| {name} | {task} | {seed} | {steps:,} | {minutes:.2f} | {value:.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    print("| model | task | seed | steps | CPU minutes | return |\n" + "|---" * 6 + "|")
    for seed, name, task in product(options.seeds, options.rows or ROWS, options.tasks):
        print(table_row(name, task, seed), flush=True)


if __name__ == "__main__":
    main()
