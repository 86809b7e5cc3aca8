"""Returns, lengths and reported sums of the episodes in flight, and of the latest finished ones."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from rlkit.data.tape import among
from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import column_of, success_in, team_success
from rlkit.envs.vector.base import StepResult
from rlkit.plugins.metrics import EPISODE_WINDOW

Value = TypeVar("Value")
Scores = dict[str, list[Any]]
"""Of some episodes: `returns`, `lengths`, `successes`, and the sums of each info column."""

_OUTCOME = "game."
"""Scores also have each of a game's outcomes, under this and its name."""


@dataclass(frozen=True)
class Episode:
    """A finished episode, as callbacks see it."""

    lane: int
    """The env copy, or with several agents the agent's place among all copies."""
    total_reward: float
    """The sum of the env's raw rewards."""
    length: int
    """The number of steps."""
    terminated: bool
    """Whether it terminated. Otherwise it was truncated."""
    info: dict[str, Any]
    """The info of the env's last step."""
    agent: Any = None
    """The agent's name, in an env with several agents."""
    success: float | None = None
    """`is_success` or `success` in that info."""
    info_sums: Mapping[str, float] = field(default_factory=dict)
    """The sum over its steps of each of `env.info_keys`."""
    _outcomes: Mapping[str, float] = field(default_factory=dict, repr=False)
    """Of a whole game, as its `Referee` gave them."""


def policy_prefix(policy: str) -> str:
    return f"policy/{policy}/"


def under_policy(policy: str, metrics: Mapping[str, Value]) -> dict[str, Value]:
    return {policy_prefix(policy) + name: value for name, value in metrics.items()}


def scores_of(episodes: Sequence[Episode]) -> Scores:
    scores: Scores = {
        "returns": [e.total_reward for e in episodes],
        "lengths": [e.length for e in episodes],
    }
    scores["successes"] = [e.success for e in episodes if e.success is not None]
    for episode in episodes:
        for name, value in episode._outcomes.items():
            scores.setdefault(_OUTCOME + name, []).append(value)
    keys = episodes[0].info_sums if episodes else ()
    return scores | {column_of(key): [e.info_sums[key] for e in episodes] for key in keys}


def summarize(scores: Mapping[str, Collection[float]], prefix: str) -> dict[str, float]:
    if not scores.get("returns"):
        return {}
    returns = np.fromiter(scores["returns"], float)
    means = {_metric(name, prefix): fmean(values) for name, values in scores.items() if values}
    spread = {"return_std": returns.std(), "return_min": returns.min(), "return_max": returns.max()}
    return means | {prefix + name: float(value) for name, value in spread.items()}


def _metric(score: str, prefix: str) -> str:
    names = {"returns": "return_mean", "lengths": "length_mean", "successes": "success_rate"}
    name = names.get(score) or score.partition(".")[2]
    policy, _, own = name.partition("/")
    is_a_policys = own and score.startswith(_OUTCOME)
    return policy_prefix(policy) + prefix + own if is_a_policys else prefix + name


class Episodes:
    """Tracks running episodes, and summarises the latest finished ones."""

    def __init__(
        self,
        lanes: int,
        on_end: Callable[[Episode], None] | None,
        env: EnvInfo,
        agents: tuple[Any, ...] = (),
    ) -> None:
        self.finished = 0
        self.info_names: set[str] = set()
        """What the infos have held, at least until each of `env.info_keys` was among it."""
        self._agents, self._keys = agents or (None,), env.info_keys
        self._success_in = team_success if env.team else success_in
        self.age = np.zeros(lanes, np.int32)
        """Steps that each lane has taken in its current episode."""
        self._return, self._sums = np.zeros(lanes), np.zeros((lanes, len(self._keys)))
        names = "returns", "lengths", "successes", *env.info_columns
        self._recent = {name: deque[float](maxlen=EPISODE_WINDOW) for name in names}
        self._on_end = on_end
        self._held: list[tuple[Scores, Sequence[Episode]]] | None = None
        self._clocks: np.ndarray | None = None
        self._unsorted: list[tuple[int, int, Episode]] = []
        self.unpaid: dict[int, Episode | None] = {}
        """By lane, the episodes of agents that have left and may still be paid."""

    def record(
        self, lanes: np.ndarray, result: StepResult, outcomes: Mapping[int, Any] | None = None
    ) -> None:
        """`outcomes` has those of the games that ended, by lane."""
        own = among(lanes, len(self.age))
        self.age[own] += 1
        self._return[own] += result.reward
        if result.reported is not None:
            self._sums[own] += result.reported
            self.info_names.update(result.info_names)
        ended = result.terminated | result.truncated
        if not np.count_nonzero(ended):
            return
        if result.unscored:
            self.restart(np.array(result.unscored))
            ended &= ~np.isin(lanes, list(result.unscored))
        finished = lanes[ended]
        returns, lengths = self._return[finished].tolist(), self.age[finished].tolist()
        scores, episodes = {"returns": returns, "lengths": lengths}, []
        is_wanted = self._on_end is not None or self._clocks is not None or self.unpaid
        if is_wanted or self._keys or result.final_info or outcomes:
            ends = finished.tolist(), returns, lengths, result.terminated[ended].tolist()
            for lane, *end in zip(*ends, strict=True):
                agent = self._agents[lane % len(self._agents)]
                info = result.final_info.get(lane, {})
                sums = dict(zip(self._keys, self._sums[lane].tolist(), strict=True))
                more = agent, self._success_in(info), sums, (outcomes or {}).get(lane, {})
                episodes.append(Episode(lane, *end, info, *more))  # type: ignore[call-arg]
            self.unpaid |= {each.lane: each for each in episodes if each.lane in self.unpaid}
            episodes = [each for each in episodes if each.lane not in self.unpaid]
            scores = scores_of(episodes)
        self.restart(finished)
        self._finish(scores, episodes)

    def await_pay(self, lane: int) -> None:
        """Keep the episode that this lane is about to end from being scored, until `paid_up`."""
        self.unpaid[lane] = None

    def paid_up(self, lanes: Iterable[int]) -> None:
        if episodes := [each for lane in lanes if (each := self.unpaid.pop(lane, None))]:
            self._finish(scores_of(episodes), episodes)

    def _finish(self, scores: Scores, episodes: Sequence[Episode]) -> None:
        self.finished += len(scores["returns"])
        if self._clocks is None:
            self.score(scores, episodes)
        else:
            clocks, seats = self._clocks, len(self._agents)
            self._unsorted += [(clocks[each.lane // seats], each.lane, each) for each in episodes]

    def sort_by(self, clocks: np.ndarray) -> None:
        """Hold finished episodes until `score_sorted`, so that timing cannot reorder them.

        `clocks` has, at all times, how many steps each env copy has taken in the batch.
        """
        self._clocks = clocks

    def score_sorted(self) -> None:
        if episodes := [entry[2] for entry in sorted(self._unsorted, key=lambda entry: entry[:2])]:
            self._unsorted = []
            self.score(scores_of(episodes), episodes)

    def credit(self, lanes: np.ndarray, reward: np.ndarray) -> None:
        """Add rewards to lanes that have not acted yet in their episodes."""
        self._return[lanes] += reward

    def amend(self, lanes: np.ndarray, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Add to the episodes that await pay what came of them while others acted."""
        for lane, paid, ends in zip(lanes.tolist(), reward, terminated, strict=True):
            if (episode := self.unpaid.get(lane)) is not None:
                total, ends = episode.total_reward + float(paid), episode.terminated or bool(ends)
                self.unpaid[lane] = replace(episode, total_reward=total, terminated=ends)

    def sit_out(self, lanes: np.ndarray) -> None:
        """Score the lanes whose games ended before they had a turn."""
        if count := len(lanes):
            self.age[lanes], ended = -1, np.ones(count, bool)  # `record` counts a step
            self.record(lanes, StepResult(np.zeros(count), ended, ~ended, {}, {}))

    def adopt(self, episodes: list[Episode], first_lane: int) -> None:
        """Take in episodes that were played elsewhere, on lanes that start here at `first_lane`."""
        self.finished += len(episodes)
        here = [replace(episode, lane=first_lane + episode.lane) for episode in episodes]
        self.score(scores_of(here), here)

    def score(self, scores: Scores, episodes: Sequence[Episode] = ()) -> None:
        """Count finished episodes in the statistics, and show the listener any `episodes`."""
        if self._held is not None:
            self._held.append((scores, episodes))
            return
        for name, values in scores.items():
            self._recent.setdefault(name, deque(maxlen=EPISODE_WINDOW)).extend(values)
        if self._on_end is not None:
            for episode in episodes:
                self._on_end(episode)

    def hold(self) -> None:
        """Delay scoring episodes until `release` is called."""
        self._held = []

    def release(self) -> None:
        held, self._held = self._held or [], None
        try:
            for arguments in held:
                self.score(*arguments)
        finally:
            self.hold()

    def restart(self, lanes: np.ndarray | slice) -> None:
        self.age[lanes] = 0
        self._return[lanes] = 0
        if self._keys:
            self._sums[lanes] = 0

    @property
    def has_listener(self) -> bool:
        return self._on_end is not None

    @property
    def return_mean(self) -> float | None:
        return fmean(returns) if (returns := self._recent["returns"]) else None

    def metrics(self, latest: int = EPISODE_WINDOW) -> dict[str, float]:
        """Summarise this many of the latest episodes, or as many as it has."""
        recent = self._recent
        if latest < EPISODE_WINDOW:
            recent = {name: deque(values, latest) for name, values in recent.items()}
        return summarize(recent, "episode/")

    def state_dict(self) -> dict[str, Any]:
        return {name: list(values) for name, values in self._recent.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        names = [*self._recent, *(name for name in state if name.startswith(_OUTCOME))]
        self._recent = {name: deque(state.get(name, ()), EPISODE_WINDOW) for name in names}
