"""Whether advice helps, and healthy runs get none: `python -m benchmarks.advice [TASK ...]`.

Each task trains with the defaults, and again with any key that it is told to try. The last policy
plays 50 episodes with its likeliest action. The exit status is 1 if a task got other advice than it
should, or if following it did not raise the return.
"""

import argparse
import re
import sys
from itertools import product
from tempfile import TemporaryDirectory

import rlkit
from benchmarks.learning import SILENT
from rlkit.checkpoints.run_config import run_config
from rlkit.messages import rounded
from rlkit.tracking.verdicts import Verdict, curves_for, last_word, verdicts_on

TASKS = {  # the env, its steps, and the topic of the verdict that it should get
    "repeat": ("popgym:popgym-RepeatPreviousMedium-v0", 100_000, "memory"),
    "no_velocities": ("popgym:popgym-PositionOnlyCartPoleEasy-v0", 60_000, "memory"),
    "no_spin": ("popgym:popgym-PositionOnlyPendulumEasy-v0", 100_000, "memory"),
    "short_pendulum": ("Pendulum-v1", 12_000, "off_policy"),
    "short_cartpole": ("CartPole-v1", 15_000, "more_steps"),
    "short_acrobot": ("Acrobot-v1", 20_000, "more_steps"),
    "short_double": ("InvertedDoublePendulum-v5", 30_000, "more_steps"),
    "short_breakout": ("minatar:MinAtar/Breakout-v1", 20_000, "more_steps"),
    "cartpole": ("CartPole-v1", 100_000, None),
    "acrobot": ("Acrobot-v1", 150_000, None),
    "pendulum": ("Pendulum-v1", 300_000, None),
    "taxi": ("Taxi-v4", 300_000, None),
    "frozen_lake": ("FrozenLake-v1", 100_000, None),
    "blackjack": ("Blackjack-v1", 100_000, None),
}
PLAIN = [*SILENT, "device=cpu", "sampler.num_workers=0", "evaluation.episodes=50"]


def train(env: str, keys: list[str]) -> tuple[float, list[Verdict]]:
    """Return the last policy's return, and what the run was told."""
    with TemporaryDirectory() as home, rlkit.Trainer(env, PLAIN + keys, run_dir=home) as trainer:
        result = trainer.fit()
        (curves,) = curves_for(run_config(home), result.plan)
        said = [verdict for _, verdict in verdicts_on(result.history, [curves])]
        said += filter(None, [last_word(curves, result.stop_reason)])
        return trainer.evaluate()["evaluation/return_mean"], said


def check(task: str, seed: int) -> bool:
    env, steps, expected = TASKS[task]
    keys = [f"stop.timesteps_total={steps}", f"seed={seed}"]
    before, said = train(env, keys)
    tried = [key for verdict in said for key in re.findall(r"Try (\S+=\S+)\.$", verdict.text)]
    after = train(env, keys + tried)[0] if tried else None
    topics = [verdict.topic for verdict in said]
    returns = ["" if value is None else rounded(value, 3) for value in (before, after)]
    name, advice = env.rpartition(":")[2], " ".join(tried or topics)
    print(f"| {name} | {steps:,} | {seed} | {returns[0]} | {advice} | {returns[1]} |", flush=True)
    return topics == [expected] and after is not None and after > before if expected else not said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options = parser.parse_args()
    print("| env | steps | seed | return | advice | return with it |\n" + "|---" * 6 + "|")
    passed = [check(*each) for each in product(options.tasks or TASKS, options.seeds)]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
