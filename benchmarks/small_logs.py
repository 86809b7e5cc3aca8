"""Small decision problems that are cheap to log and play, and how well estimates hold on them."""

from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.random import Generator

import rlkit
from rlkit.config.parse import parse_config
from rlkit.estimation.estimator import Estimator
from rlkit.logs.reading import read_logs

QUIET = {"quiet": True, "tracking.enabled": False, "num_threads": 1, "device": "cpu"}
_STEPS_OF_TRUTH = 400_000

Act = Callable[[np.ndarray, Generator], tuple[np.ndarray, Any]]
"""Gives the actions for some states, and their propensities or None."""


class Problem:
    """Many episodes side by side. A state is a row of numbers, whose first `shown` are seen."""

    name: str
    episodes: int
    """In the logs that an estimate is made from."""
    steps: int
    shown: int
    action_space: ClassVar[dict[str, Any]]
    marks_the_limit = False
    """Whether the logs say `terminated` where an episode only ran out of steps."""
    long_steps: int | None = None
    """If the episodes are this long, `env.horizon` cuts them into `steps`, and a fifth is used."""

    def start(self, count: int, rng: Generator) -> np.ndarray:
        raise NotImplementedError

    def step(self, state: np.ndarray, action: np.ndarray, rng: Generator) -> tuple[Any, Any, Any]:
        """Return the next states, the rewards, and which episodes terminate."""
        raise NotImplementedError

    def act(self, state: np.ndarray, rng: Generator) -> tuple[np.ndarray, Any]:
        """Choose as the logs did."""
        raise NotImplementedError

    def limits(self, count: int, rng: Generator) -> np.ndarray:
        return np.full(count, self.steps)


def drawn(odds: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw an option from each row of odds, and return it with its probability."""
    odds = odds / odds.sum(1, keepdims=True)
    option = (odds.cumsum(1)[:, :-1] < rng.random((len(odds), 1))).sum(1)
    return option, odds[np.arange(len(odds)), option]


def write_logs(problem: Problem, path: Path, seed: int, times: int = 1) -> None:
    rng, count = np.random.default_rng([1, seed]), times * problem.episodes
    state, limits = problem.start(count, rng), problem.limits(count, rng)
    limits = np.full(count, problem.long_steps) if problem.long_steps else limits
    is_alive, frames = np.ones(count, bool), []
    for step in range(1, limits.max() + 1):
        action, propensity = problem.act(state, rng)
        later, reward, ends = problem.step(state, action, rng)
        ends = ends | (problem.marks_the_limit & (step == limits))
        row = {"episode": np.arange(count), "action": action, "reward": reward, "terminated": ends}
        row |= {f"obs_{index}": state[:, index] for index in range(problem.shown)}
        row |= {} if propensity is None else {"propensity": propensity}
        frames.append(pd.DataFrame(row)[is_alive])
        state, is_alive = later, is_alive & ~ends & (step < limits)
    pd.concat(frames).sort_values("episode", kind="stable").to_parquet(path, index=False)


def true_return(problem: Problem, act: Act) -> float:
    """Every policy meets the same luck, so that a difference between two is precise."""
    world, own = np.random.default_rng(2), np.random.default_rng(3)
    count = _STEPS_OF_TRUTH // problem.steps
    state, limits = problem.start(count, world), problem.limits(count, world)
    for _ in range(100 if problem.long_steps else 0):  # a piece starts wherever the logs led
        state = problem.step(state, problem.act(state, own)[0], world)[0]
    totals, is_alive = np.zeros(count), np.ones(count, bool)
    for step in range(1, limits.max() + 1):
        state, reward, ends = problem.step(state, act(state, own)[0], world)
        totals += reward * is_alive
        is_alive = is_alive & ~ends & (step < limits)
    return float(totals.mean())


def _policies(problem: Problem, home: Path) -> list[tuple[rlkit.Policy, bool]]:
    """A clone that samples its actions, and IQL early and late. They learn from other logs."""
    path, runs = home / "training.parquet", {"bc": 500, "iql_early": 50, "iql": 1000}
    for name, updates in runs.items():
        if not (home / name).exists():
            write_logs(problem, path, seed=1000, times=1 if problem.long_steps else 4)
            keys = {"algorithm": name.partition("_")[0], "data.path": path, "stop.updates": updates}
            keys |= {"env.action_space": problem.action_space, "model.fcnet_hiddens": [32, 32]}
            keys |= {"estimate.every_iterations": None, "optimizer.lr": 3e-3}
            rlkit.train(None, QUIET | keys, run_dir=home / name)
    clone, early, late = (rlkit.load_policy(home / name) for name in runs)
    return [(clone, False), (early, True), (late, False), (late, True)]


def _acting(problem: Problem, policy: rlkit.Policy, deterministic: bool) -> Act:
    def act(state: np.ndarray, rng: Generator) -> tuple[np.ndarray, None]:
        seed, obs = int(rng.integers(2**31)), state[:, : problem.shown]
        actions = policy.act_batch(obs, deterministic=deterministic, seed=seed)
        return np.reshape(actions, len(state)), None

    return act


def measure(problem: Problem, home: Path, seeds: list[int], verbose: bool = False) -> None:
    """Estimate four policies from the logs of each seed, and hold the intervals to the truth."""
    (home := home / type(problem).__name__).mkdir(exist_ok=True)
    policies, logged = _policies(problem, home), true_return(problem, problem.act)
    truths = [true_return(problem, _acting(problem, *each)) for each in policies]
    rows = []
    for seed in seeds:
        write_logs(problem, path := home / "logs.parquet", seed)
        keys = {"data.path": path, "env.horizon": problem.steps if problem.long_steps else None}
        logs = read_logs(parse_config(keys), policies[0][0]._env, 2**34)
        estimator = Estimator(logs, logs.held_out(0.2 if problem.long_steps else 1), "auto")
        for (policy, deterministic), truth in zip(policies, truths, strict=True):
            found = estimator.estimate(policy._model, deterministic)
            own, gain = found.policy, found.gain
            holds = own.low <= truth <= own.high, gain.low <= truth - logged <= gain.high
            share = (gain.high - gain.low) / (own.high - own.low)
            rows.append((not found.doubt, *holds, gain.low > 0 or gain.high < 0, share))
            if verbose:
                print(f"  {truth:.4g} {np.round(own, 3)}, {truth - logged:.4g} {np.round(gain, 3)}")
    trusted = np.array([row[1:] for row in rows if row[0]]).reshape(-1, 4)
    returns, gains, decided = trusted[:, :3].sum(0).astype(int)
    print(
        f"{problem.name}: {len(trusted)} of {len(rows)} trusted. Of those the return's interval "
        f"holds in {returns} and the gain's in {gains}, which leaves out 0 in {decided}. Its width "
        f"is {median(row[-1] for row in rows):.2f} of the return's",
        flush=True,
    )
