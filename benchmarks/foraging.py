"""Teams on level-based foraging, with the defaults: `python -m benchmarks.foraging [PRESET ...]`.

It needs `pip install lbforaging==2.0.0`. A return of 1 means that all the food was collected.
"""

import argparse
from itertools import product
from tempfile import TemporaryDirectory
from time import process_time

import rlkit
from benchmarks.learning import SILENT

TASKS = {"Foraging-8x8-2p-2f-coop-v3": 1_000_000, "Foraging-2s-8x8-2p-2f-coop-v3": 3_000_000}
PRESETS = {"mappo": "multi_agent.critic=central", "qmix": "algorithm=qmix", "vdn": "algorithm=vdn"}
HEADER = "| task | preset | seed | steps | CPU minutes | while training | likeliest action |"


def table_row(task: str, preset: str, seed: int, steps: int) -> str:
    """Both returns are of 100 episodes: the last ones of training, and then the last policy's."""
    keys = PRESETS[preset], f"seed={seed}", f"stop.timesteps_total={steps}"
    in_this_process = "device=cpu", "sampler.num_workers=0"
    overrides = [*SILENT, *keys, *in_this_process, "evaluation.episodes=100"]
    started = process_time()
    with (
        TemporaryDirectory() as directory,
        rlkit.Trainer(f"lbforaging:{task}", overrides, run_dir=directory) as trainer,
    ):
        last = trainer.fit().metrics
        minutes = (process_time() - started) / 60
        returns = last["episode/return_mean"], trainer.evaluate()["evaluation/return_mean"]
    cells = task, preset, str(seed), f"{last['timesteps_total']:,}", f"{minutes:.1f}"
    return f"| {' | '.join([*cells, *(f'{value:.2f}' for value in returns)])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", help=f"any of {', '.join(PRESETS)}")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--steps", type=int, help="in place of each task's own")
    options = parser.parse_args()
    print(f"{HEADER}\n{'|---' * 7}|")
    for task, preset, seed in product(options.tasks, options.presets or ["mappo"], options.seeds):
        print(table_row(task, preset, seed, options.steps or TASKS[task]), flush=True)


if __name__ == "__main__":
    main()
