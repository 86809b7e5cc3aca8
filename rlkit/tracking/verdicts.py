"""Verdicts: what a run's metrics say about why it does not learn.

Each is a function of the rows so far, so that a run and `command=diagnose` come to the same ones.
Low entropy, a poor critic and actions at their bounds are all found in runs that go well, so they
count only in one that has stalled.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from rlkit.config.policies import policy_config
from rlkit.config.schema import Config
from rlkit.planning.budget import Budget
from rlkit.tracking.results import Row

RETURN, EVALUATED = "episode/return_mean", "evaluation/return_mean"
_FEWEST_STEPS, _MOST_STEPS, _SHARE_OF_BUDGET = 10_000, 100_000, 0.75
_FEWEST_EPISODES, _RECENT_ROWS = 20, 10


class Verdict(NamedTuple):
    """One diagnosis of a run, with its advice."""

    topic: str
    text: str
    """The figure, and the key to try."""
    metrics: tuple[str, ...]
    """The curves that show it."""


@dataclass
class _Curve:
    first: float
    lowest: float
    highest: float
    recent: list[float]


class Examiner:
    """Takes one policy's rows as they come, and gives each verdict once."""

    def __init__(self, config: Config, returns_rank_it: bool, prefix: str = "") -> None:
        """`prefix` is that of the policy's own metrics."""
        self._config, self._returns_rank_it, self._prefix = config, returns_rank_it, prefix
        budget = Budget.of(config.stop).timesteps or math.inf
        self._patience = max(_FEWEST_STEPS, min(_MOST_STEPS, _SHARE_OF_BUDGET * budget))
        self._curves: dict[str, _Curve] = {}
        self._steps = self._episodes = self._steps_when_well = 0.0
        self._given: set[str] = set()

    def add(self, row: Row) -> Iterator[Verdict]:
        self._steps = row["timesteps_total"]
        self._episodes += row.get("batch/episodes", 0)
        for name, value in row.items():
            if name.startswith(self._prefix) and not name.startswith(("time/", "loss/")):
                name = name.removeprefix(self._prefix)
                curve = self._curves.setdefault(name, _Curve(value, value, value, []))
                curve.lowest, curve.highest = min(curve.lowest, value), max(curve.highest, value)
                curve.recent = [*curve.recent[1 - _RECENT_ROWS :], value]
        checks: dict[str, tuple[Callable[[], str | None], tuple[str, ...]]] = {
            "constant_returns": (self._constant_returns, (RETURN,)),
            "entropy": (self._collapsed_entropy, ("train/entropy",)),
            "critic": (self._idle_critic, ("train/explained_variance",)),
            "steps": (self._large_steps, ("train/kl", "train/clip_fraction")),
            "q_values": (self._impossible_values, ("train/q_mean", "train/return_limit")),
            "bounds": (self._stuck_actions, ("train/actions_at_a_bound",)),
            "coverage": (self._beyond_the_logs, ("estimate/uncovered",)),
            "fall": (self._fall, (RETURN,)),
            "likeliest": (self._worse_likeliest_action, (RETURN, EVALUATED)),
        }
        for topic, (check, metrics) in checks.items():
            if topic not in self._given and (text := check()):
                self._given.add(topic)
                yield Verdict(topic, text, tuple(self._prefix + name for name in metrics))

    def _typical(self, name: str) -> float:
        """Return the median of the latest rows, or NaN if there are too few."""
        recent = self._curves[name].recent if name in self._curves else ()
        return median(recent) if len(recent) >= _RECENT_ROWS // 2 else math.nan

    def _last(self, name: str) -> float:
        return self._curves[name].recent[-1] if name in self._curves else math.nan

    @property
    def _has_stalled(self) -> bool:
        """Whether it has had its time, and its return is within the noise of where it began."""
        is_due = self._steps >= self._patience and self._episodes >= _FEWEST_EPISODES
        if not (is_due and self._returns_rank_it and RETURN in self._curves):
            return False
        gain = self._curves[RETURN].highest - self._curves[RETURN].first
        return not self._config.init_from and gain <= self._last("episode/return_std") / 2

    def _constant_returns(self) -> str | None:
        if not self._has_stalled:
            return None
        lowest = self._curves["episode/return_min"].lowest
        if lowest != self._curves["episode/return_max"].highest:
            return None
        return (
            f"every episode has returned {lowest:.4g} for {self._steps:,.0f} steps, so nothing "
            "tells one action from another. Explore further with sampler.noise_steps=16, give it "
            "more time with env.horizon, or pay for progress."
        )

    def _collapsed_entropy(self) -> str | None:
        if not (self._has_stalled and "train/explained_variance" in self._curves):
            return None
        if "train/entropy" not in self._curves:
            return None
        first, now = self._curves["train/entropy"].first, self._typical("train/entropy")
        if not now < first - 0.8 * max(abs(first), 0.5):
            return None
        return (
            f"the policy's entropy has fallen from {first:.2g} to {now:.2g} while its return has "
            "not risen, so it has stopped exploring. Try algorithm.entropy_coeff=0.01."
        )

    def _idle_critic(self) -> str | None:
        explained = self._typical("train/explained_variance")
        if not (self._has_stalled and explained < 0.1):
            return None
        env, fix = self._config.env, "a lower algorithm.gamma"
        if not (env.normalize_obs and env.normalize_reward):
            fix = "env.normalize_obs=true and env.normalize_reward=true"
        elif not self._config.model.has_memory:
            fix += ", or model.use_lstm=true if the observations leave things out"
        return (
            f"the critic explains {max(explained, 0):.0%} of the variance of its targets, so the "
            f"advantages are mostly noise. Try {fix}."
        )

    def _large_steps(self) -> str | None:
        # One huge step can saturate the policy, after which every later step looks small.
        latest = self._last("train/kl")
        if not (kl := latest if latest > 5 else self._typical("train/kl")) > 0.5:
            return None
        return (
            f"an iteration moves the policy by a KL of {kl:.2g}, where 0.01 to 0.05 is usual. "
            f"Lower optimizer.lr={self._config.optimizer.lr:g}, or set algorithm.target_kl=0.03."
        )

    def _impossible_values(self) -> str | None:
        value, limit = self._typical("train/q_mean"), self._last("train/return_limit")
        if (gamma := self._config.algorithm.gamma) < 1 and "train/alpha" in self._curves:
            entropy = self._curves["train/entropy"]
            bonus = self._curves["train/alpha"].highest * max(entropy.highest, -entropy.lowest)
            limit += bonus / (1 - gamma)
        if not abs(value) > 2 * limit > 0:
            return None
        return (
            f"Q-values average {value:.3g}, and no return can be beyond +/-{limit:.3g}, so they "
            "are diverging. Try model.layer_norm=true, a lower optimizer.lr, or slower targets."
        )

    def _stuck_actions(self) -> str | None:
        share = self._typical("train/actions_at_a_bound")
        if not (self._has_stalled and share > 0.9):
            return None
        return (
            f"one dimension of the actions is at the same bound in {share:.0%} of the steps, where "
            "it has no gradient. Try env.normalize_obs=true, or a lower optimizer.lr."
        )

    def _beyond_the_logs(self) -> str | None:
        if self._last("estimate/is_trusted") != 0:
            return None
        return (
            "the policy leaves what the held-out logs cover, so its estimate cannot be trusted, "
            "and chooses no best.pt and wins no search. command=estimate says more."
        )

    def _fall(self) -> str | None:
        if not (self._returns_rank_it and {RETURN, "episode/return_std"} <= self._curves.keys()):
            return None
        curve, now = self._curves[RETURN], self._typical(RETURN)
        gain = curve.highest - curve.first
        # One lucky episode lifts the mean, and leaves no spread behind when it is forgotten.
        spread = self._curves["episode/return_std"]
        is_significant = gain > max(2 * spread.recent[-1], spread.highest / 2)
        if not (is_significant and now < curve.first + gain / 4 and self._episodes > 100):
            self._steps_when_well = self._steps
        if self._steps - self._steps_when_well < max(_FEWEST_STEPS, self._steps / 10):
            return None
        return (
            f"the mean return has fallen from {curve.highest:.4g} to {now:.4g}. best.pt "
            "has the better policy. Try a lower optimizer.lr, or optimizer.schedule=linear."
        )

    def _worse_likeliest_action(self) -> str | None:
        evaluation = self._config.evaluation
        is_comparable = evaluation.deterministic and not evaluation.env and self._returns_rank_it
        if not (
            is_comparable and self._steps >= self._patience and "train/entropy" in self._curves
        ):
            return None
        return likeliest_action_is_worse({name: self._last(name) for name in self._curves})


def likeliest_action_is_worse(row: Row) -> str | None:
    """`row` has the metrics of sampled episodes, and of a deterministic evaluation."""
    sampled, likeliest = row.get(RETURN, math.nan), row.get(EVALUATED, math.nan)
    if not (gap := sampled - likeliest) > 0:
        return None
    spread = math.hypot(row["episode/return_std"], row["evaluation/return_std"])
    is_large = gap > max(abs(sampled), abs(likeliest)) / 2
    if not (is_large and gap > 3 * spread / math.sqrt(row["evaluation/episodes"])):
        return None
    return (
        f"the policy returns {sampled:.3g} when its actions are sampled, and {likeliest:.3g} with "
        "its likeliest action, so it relies on chance. Evaluate and export it with "
        "evaluation.deterministic=false, and pass deterministic=False to act."
    )


def examiners(config: Config, plan: dict[str, object]) -> list[tuple[str, Examiner]]:
    """Return one for each trained policy, after what to call it. `plan` is as in plan.json."""
    ranks = plan.get("best_by") != "iteration" and not config.multi_agent.league.enabled
    policies = plan.get("policies")
    if not isinstance(policies, dict):
        return [("", Examiner(config, ranks))]
    return [
        (f"for {name}, ", Examiner(policy_config(config, name), ranks, f"policy/{name}/"))
        for name, policy in policies.items()
        if not policy["frozen"]
    ]


def verdicts_on(
    rows: Sequence[Row], judges: Sequence[tuple[str, Examiner]]
) -> Iterator[tuple[Row, Verdict]]:
    """Yield each new verdict, with the row at which it was reached."""
    for row in rows:
        for who, examiner in judges:
            for verdict in examiner.add(row):
                yield row, verdict._replace(text=who + verdict.text)
