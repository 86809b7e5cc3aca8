"""Learning with nothing but an env and a budget: `python -m benchmarks.defaults [TABLE ...]`.

The last policy plays 100 episodes with its likeliest action. A score is 0 for random play, and 1
for the best published PPO that was tuned for that env.
"""

import argparse
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import rlkit
from benchmarks.learning import SILENT
from benchmarks.peers import python_for

HIGHEST_SCORE = 1.2


class Task(NamedTuple):
    env: str
    steps: int
    keys: str = ""
    random: float | None = None
    tuned: float = 0.0


SUITE = [
    Task("Acrobot-v1", 300_000, "", -499, -73.5),
    Task("MountainCar-v0", 1_000_000, "", -200, -110.4),
    Task("Pendulum-v1", 100_000, "", -1230, -172),
    Task("MountainCarContinuous-v0", 100_000, "", -33, 88.3),
    Task("LunarLander-v3", 1_000_000, "", -180, 242),
    Task("HalfCheetah-v5", 1_000_000, "", -280, 5819),
    Task("Hopper-v5", 1_000_000, "", 18, 3392),
    Task("Walker2d-v5", 1_000_000, "", 1, 3479),
    Task("Swimmer-v5", 1_000_000, "", 0, 281.6),
    Task("Ant-v5", 1_000_000, "", -60, 1327),
]
_DISTORTED = "benchmarks.defaults:distorted_pendulum"
_MINIMAL_ACTIONS = "env.kwargs.use_minimal_action_set=true"
_DOOR_KEY = "minigrid:MiniGrid-DoorKey-5x5-v0"
_AS_PIXELS = "env.wrappers=[minigrid.wrappers:RGBImgPartialObsWrapper]"
TABLES = {
    "suite": SUITE,
    "sb3": [task._replace(keys="sb3") for task in SUITE if task.steps <= 300_000],
    "unseen": [
        Task("CartPole-v1", 100_000),
        Task("InvertedDoublePendulum-v5", 200_000),
        Task("Reacher-v5", 200_000),
        Task("LunarLanderContinuous-v3", 300_000),
    ],
    "distorted": [
        Task(_DISTORTED, 100_000, f"env.kwargs.{what}=1000")
        for what in ("obs_scale", "obs_shift", "reward_scale", "reward_shift")
    ],
    "large": [
        Task(env, steps, keys)
        for env, steps in (
            ("Acrobot-v1", 4_000_000),
            ("MountainCarContinuous-v0", 2_000_000),
            ("Hopper-v5", 2_000_000),
            ("Walker2d-v5", 4_000_000),
            ("HalfCheetah-v5", 8_000_000),
        )
        for keys in ("", "algorithm.train_batch_size=2048")  # which keeps the usual batches
    ],
    "minatar": [
        Task("minatar.gym:BaseEnv", 8_000_000, f"{_MINIMAL_ACTIONS} env.kwargs.game={game}")
        for game in ("breakout", "asterix", "freeway")
    ],
    "minigrid": [Task(_DOOR_KEY, 100_000), Task(_DOOR_KEY, 100_000, _AS_PIXELS)],
    "appo": [Task(task.env, task.steps, "algorithm=appo") for task in (SUITE[0], *SUITE[2:5:2])],
    "dqn": [
        *(Task(task.env, 100_000, "algorithm=dqn") for task in (*SUITE[:2], SUITE[4])),
        Task(
            "benchmarks.line:Line",
            60_000,
            "algorithm=dqn algorithm.hindsight=future env.horizon=50",
        ),
    ],
    "sac": [Task(env, 100_000, "algorithm=sac") for env in (SUITE[3].env, "Hopper-v5")],
    "best": [Task(env, 100_000, "algorithm=td7") for env in ("HalfCheetah-v5", "Walker2d-v5")],
}

SB3 = """
import sys, torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

torch.set_num_threads(1)
env, steps, seed = sys.argv[1], *map(int, sys.argv[2:])
model = PPO("MlpPolicy", env, seed=seed, device="cpu").learn(steps)
print(evaluate_policy(model, make_vec_env(env, 10, seed=10_000 + seed), 100)[0])
"""


def distorted_pendulum(
    obs_scale: float = 1, obs_shift: float = 0, reward_scale: float = 1, reward_shift: float = 0
) -> gym.Env[np.ndarray, np.ndarray]:
    env = gym.make("Pendulum-v1")
    space = gym.spaces.Box(-np.inf, np.inf, (3,))
    env = gym.wrappers.TransformObservation(env, lambda x: x * obs_scale + obs_shift, space)
    return gym.wrappers.TransformReward(env, lambda x: float(x) * reward_scale + reward_shift)


def final_return(task: Task, seed: int) -> tuple[float, float]:
    """Return it, or for a goal env the share of successes, and the CPU seconds of training."""
    if task.keys == "sb3":
        command = python_for("sb3"), "-c", SB3, task.env, str(task.steps), str(seed)
        return float(subprocess.check_output(command)), np.nan
    overrides = [*SILENT, *task.keys.split(), f"seed={seed}", f"stop.timesteps_total={task.steps}"]
    overrides += ["sampler.num_workers=0", "evaluation.episodes=100"]
    started = time.process_time()
    with TemporaryDirectory() as home, rlkit.Trainer(task.env, overrides, run_dir=home) as run:
        run.fit()
        seconds, played = time.process_time() - started, run.evaluate()
    value = played.get("evaluation/success_rate", played["evaluation/return_mean"])
    if "reward_shift" in task.keys:  # back in the plain env's units
        value -= 1000 * played["evaluation/length_mean"]
    return value / (1000 if "reward_scale" in task.keys else 1), seconds


def table(tasks: list[Task], seeds: list[int], pool: Executor) -> Iterator[str]:
    yield "| env | keys | steps | median | each seed | score | CPU s |\n" + "|---" * 7 + "|"
    runs = [[pool.submit(final_return, task, seed) for seed in seeds] for task in tasks]
    scores = []
    for task, futures in zip(tasks, runs, strict=True):
        returns, seconds = zip(*(future.result() for future in futures), strict=True)
        each, score = ", ".join(f"{value:.4g}" for value in returns), ""
        if task.random is not None:
            scores.append((median(returns) - task.random) / (task.tuned - task.random))
            score = f"{scores[-1]:.2f}"
        cells = task.env, task.keys, f"{task.steps:,}", f"**{median(returns):.4g}**", each, score
        yield f"| {' | '.join(cells)} | {median(seconds):.0f} |"
    if scores:
        yield f"Mean score: {fmean(min(score, HIGHEST_SCORE) for score in scores):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        for name in options.tables or TABLES:
            for line in table(TABLES[name], options.seeds, pool):
                print(line, flush=True)


if __name__ == "__main__":
    main()
