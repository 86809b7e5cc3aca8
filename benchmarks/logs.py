"""Learning from logs: returns and speed beside d3rlpy, estimates, fine-tuning and loading."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean, median
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr

import rlkit
from benchmarks.commands import ROOT
from benchmarks.peers import python_for
from benchmarks.small_logs import QUIET, measure
from benchmarks.small_problems import PROBLEMS
from rlkit.config.parse import parse_config
from rlkit.estimation.estimator import Estimator
from rlkit.logs.reading import read_logs

ENVS = {"pendulum": "Pendulum-v1", "hopper": "Hopper-v5", "cartpole": "CartPole-v1"}
TRAINING_STEPS = {"pendulum": 100_000, "hopper": 400_000, "cartpole": 24_000}
"""Of the PPO run that gives the policies of mixed quality, and the half-trained one among them."""
ALGORITHMS = {"pendulum": ("iql", "td3bc"), "hopper": ("iql", "td3bc"), "cartpole": ("iql", "cql")}
LOGGED_STEPS, UPDATES, EPISODES = 50_000, 10_000, 20
EPISODES_OF_TRUTH = {"pendulum": 200, "hopper": 20, "cartpole": 50}


def scripted(task: str, obs: np.ndarray, rng: np.random.Generator) -> Any:
    """A plain controller for each task, with noise on its actions."""
    if task == "cartpole":
        return int(rng.integers(2) if rng.random() < 0.6 else obs[2] + 0.5 * obs[3] > 0)
    if task == "pendulum":
        cosine, sine, speed = obs
        energy = speed**2 / 30 + cosine - 1
        torque = -10 * sine - 2 * speed if cosine > 0.85 else -2 * speed * energy
        return (np.clip([torque], -2, 2) + 2.5 * rng.normal(size=1)).clip(-2, 2).astype("f4")
    posture = -1.0 * obs[2:5] - 0.1 * obs[8:11]  # it only tries to stand
    return (posture + 0.3 * rng.normal(size=3)).clip(-1, 1).astype("f4")


def true_return(policy: rlkit.Policy, task: str, episodes: int = EPISODES) -> float:
    return float(_mean_rewards(policy, task, episodes).sum())


def make_logs(task: str, home: Path) -> None:
    """Train PPO, keeping ten checkpoints. Log a half-trained one, and the scripted controller."""
    run = home / f"{task}_ppo"
    keys = {"stop.timesteps_total": TRAINING_STEPS[task], "checkpoints.keep": 999}
    keys |= {"checkpoints.every_iterations": max(1, TRAINING_STEPS[task] // 100_000)}
    rlkit.train(ENVS[task], QUIET | keys, run_dir=run)
    files = sorted(run.glob("checkpoints/iteration_*.pt"))
    scores = [true_return(rlkit.load_policy(files[i]), task, 10) for i in (0, 1, -1)]
    worst, last = int(np.argmin(scores[:2])), scores[-1]  # an untrained Hopper may stand still
    for policy in map(rlkit.load_policy, files[worst:]):
        if true_return(policy, task, 10) >= scores[worst] + 0.4 * (last - scores[worst]):
            break
    rng = np.random.default_rng(0)
    for source in ("half", "script"):
        log, env, steps = policy.record(home / f"{task}_{source}.parquet"), gym.make(ENVS[task]), 0
        with log, closing(env):
            while steps < LOGGED_STEPS:
                obs, is_over = env.reset(seed=steps)[0], False
                while not is_over:
                    if source == "half":
                        seed = None if steps else 0
                        action = policy.act_batch([obs], deterministic=False, seed=seed)[0]
                    else:
                        action = scripted(task, obs, rng)
                    later, reward, terminated, truncated, _ = env.step(action)
                    log.add(0, obs, action, float(reward))
                    obs, is_over, steps = later, terminated or truncated, steps + 1
                log.end(0, obs, terminated=terminated)


def offline_run(home: Path, logs: str, algorithm: str, seed: int, keys: dict[str, Any]) -> Any:
    own = {"algorithm": algorithm, "data.path": home / f"{logs}.parquet", "seed": seed}
    own |= {"stop.updates": UPDATES, "data.holdout": 0, "estimate.every_iterations": None}
    run_dir = None if keys else home / f"{logs}_{algorithm}_{seed}"
    return rlkit.train(ENVS[logs.partition("_")[0]], QUIET | own | keys, run_dir=run_dir)


def returns(task: str, given: argparse.Namespace) -> None:
    for logs in (f"{task}_{source}" for source in given.sources):
        for algorithm in given.algorithms or ("bc", *ALGORITHMS[task]):
            results = [offline_run(given.home, logs, algorithm, s, given.keys) for s in given.seeds]
            scores = [round(true_return(result.policy, task)) for result in results]
            speed = fmean(1000 / row["time/learn_s"] for row in results[0].history[1:])
            logged = results[0].metrics["data/return_mean"]
            print(
                f"{logs} (logs {logged:.0f}) {algorithm}: {scores}, {speed:.0f} updates/s",
                flush=True,
            )


def peer(task: str, given: argparse.Namespace) -> None:
    for logs in (f"{task}_{source}" for source in given.sources):
        for algorithm in given.algorithms or ALGORITHMS[task]:
            if (task, algorithm) == ("cartpole", "iql"):  # d3rlpy's takes only Box actions
                continue
            command = python_for("d3rlpy"), "-m", "benchmarks.contestants.d3rlpy"
            arguments = given.home / f"{logs}.parquet", ENVS[task], algorithm, UPDATES, EPISODES
            done = subprocess.run(
                [*map(str, (*command, *arguments, *given.seeds))],
                check=True,
                cwd=ROOT,
                stdout=subprocess.PIPE,
                text=True,
            )
            print(f"{logs} d3rlpy {algorithm}: {done.stdout.splitlines()[-1]}", flush=True)


def estimates(task: str, given: argparse.Namespace) -> None:
    """The ten policies are PPO's checkpoints. Intervals are held to the truth in their units."""
    files = sorted((given.home / f"{task}_ppo/checkpoints").glob("iteration_*.pt"))
    policies = [rlkit.load_policy(files[i]) for i in np.linspace(0, len(files) - 1, 10, dtype=int)]
    played = [_mean_rewards(policy, task, EPISODES_OF_TRUTH[task]) for policy in policies]
    for source in given.sources:
        config = parse_config({"data.path": given.home / f"{task}_{source}.parquet"})
        logs = read_logs(config, policies[0]._env, 2**34)
        logs.propensity = None  # it was recorded as that of a policy that draws nothing
        estimator = Estimator(logs, logs.lengths > 0, "auto")
        found = [estimator.estimate(policy._model, deterministic=True) for policy in policies]
        discounts = found[0].gamma ** np.arange(found[0].steps)
        alike = [rewards[: len(discounts)] @ discounts for rewards in played]
        holds = [
            x.policy.low <= true <= x.policy.high for x, true in zip(found, alike, strict=True)
        ]
        trusted = np.array([not each.doubt for each in found])
        rank = spearmanr([each.policy.value for each in found], np.sum(played, 1)).statistic
        reach = median(each.policy.reach / abs(each.logged.value) for each in found)
        print(
            f"{task}_{source}: rank correlation {rank:.2f}; the interval holds the truth for "
            f"{sum(holds)} of 10, and for {np.sum(holds & trusted)} of the {sum(trusted)} that it "
            f"trusts. It reaches {reach:.0%} of the logs' return each way",
            flush=True,
        )
        for each, true in zip(found, alike, strict=True) if given.verbose else ():
            print(f"  {true:8.1f} {np.round(each.policy, 1)} uncovered {each.uncovered:.2f}")


def _mean_rewards(policy: rlkit.Policy, task: str, episodes: int) -> np.ndarray:
    """Return the mean reward of each step, with 0 for an episode that is over."""
    envs, rewards = gym.make_vec(ENVS[task], episodes, "sync"), np.zeros(1000)
    with closing(envs):
        obs, is_alive = envs.reset(seed=10_000)[0], np.ones(episodes, bool)
        for step in range(len(rewards)):
            obs, reward, terminated, truncated, _ = envs.step(policy.act_batch(obs))
            rewards[step] = np.mean(reward * is_alive)
            if not (is_alive := is_alive & ~terminated & ~truncated).any():
                break
    return rewards


def fine_tuning(task: str, given: argparse.Namespace) -> None:
    """It goes on from the runs of `returns`, beside a fresh run of the online counterpart."""
    offline, online = ("cql", "dqn") if task == "cartpole" else ("td3bc", "td3")
    steps = 12_000 if task == "pendulum" else 30_000
    for seed in given.seeds:
        start = given.home / f"{task}_half_{offline}_{seed}"
        for name, keys in {offline: {"init_from": start}, online: {}}.items():
            keys |= {"algorithm": name, "seed": seed, "stop.timesteps_total": steps}
            keys |= {"evaluation.every_iterations": 1 if task == "pendulum" else 2}
            rows = rlkit.train(ENVS[task], QUIET | keys | given.keys).history
            curve = {r["timesteps_total"]: round(r[SCORE]) for r in rows if SCORE in r}
            print(f"{task} {name} seed {seed}: {curve}", flush=True)


SCORE = "evaluation/return_mean"
_LOAD = """
import re, sys, time, pandas, pyarrow.parquet
from rlkit.config.parse import parse_config
from rlkit.job import prepare_job
from rlkit.logs.buffer import LoggedSteps
# getrusage would start from the peak of the parent, which wrote the file.
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e9
before, started = peak(), time.perf_counter()
job = prepare_job(parse_config({"algorithm.name": "iql", "data.path": sys.argv[1]}))
LoggedSteps(job.logs, job.logs.lengths > 0)
print(f"{time.perf_counter() - started:.1f} s, {peak() - before:.2f} GB")
"""


def loading(home: Path, rows: int = 10_000_000) -> None:
    rng, path = np.random.default_rng(0), home / "large.parquet"
    names = [*(f"obs_{index}" for index in range(20)), "action", "reward"]
    frame = pd.DataFrame({name: rng.random(rows, np.float32) for name in names})
    frame["episode"] = np.arange(rows) // 1000
    frame.to_parquet(path, use_dictionary=False)
    print(f"{frame.memory_usage().sum() / 1e9:.2f} GB as a table:", flush=True)
    del frame
    time.sleep(1)
    subprocess.run([sys.executable, "-c", _LOAD, path], check=True)
    path.unlink()


def main() -> None:
    parts = {"returns": returns, "peer": peer, "estimates": estimates, "fine_tuning": fine_tuning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["make", *parts, "small", "loading"])
    parser.add_argument("--home", type=Path, default=Path("outputs/logs"), help="for logs and runs")
    parser.add_argument("--tasks", nargs="+", default=list(ENVS))
    parser.add_argument("--sources", nargs="+", default=["half", "script"])
    parser.add_argument("--algorithms", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keys", type=json.loads, default={}, help="config keys, as JSON")
    parser.add_argument("--verbose", action="store_true")
    given = parser.parse_args()
    torch.set_num_threads(1)
    given.home = given.home.resolve()
    given.home.mkdir(parents=True, exist_ok=True)
    for part in given.parts:
        if part == "loading":
            loading(given.home)
        elif part == "small":
            for problem in PROBLEMS:
                measure(problem, given.home, given.seeds, given.verbose)
        else:
            for task in given.tasks:
                make_logs(task, given.home) if part == "make" else parts[part](task, given)


if __name__ == "__main__":
    main()
