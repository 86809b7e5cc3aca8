"""Returns, lengths and reported sums of the episodes in flight, and of the latest finished ones."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import column_of
from rlkit.plugins.metrics import EPISODE_WINDOW

Value = TypeVar("Value")
Scores = dict[str, list[Any]]
"""Of some episodes: `returns`, `lengths`, `successes`, and the sums of each info column."""

_OUTCOME = "game."
"""Scores also have each of a game's outcomes, under this and its name."""
LANE, CLOCK, _LENGTH, _TERMINATED, _SUCCESS, _RETURN = range(6)
"""The first fields of an entry in the log. The sums of `env.info_keys` follow, and any notes."""
LOG_DEPTH = 32

Finished = tuple[np.ndarray, Sequence[dict[Any, Any]]]
"""The entries of some episodes, and their last infos if those are kept."""


class Outcome(NamedTuple):
    """What the latest step brought to each of some lanes, as in `Buffers`."""

    stepped: Any
    reward: Any
    terminated: Any
    truncated: Any
    obs: Any
    final_obs: Any
    reported: Any
    success: Any
    unscored: Any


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
    scores |= _scores_of_games(episode._outcomes for episode in episodes)
    keys = episodes[0].info_sums if episodes else ()
    return scores | {column_of(key): [e.info_sums[key] for e in episodes] for key in keys}


def _scores_of_games(outcomes: Iterable[Mapping[str, float]]) -> Scores:
    by_name: Scores = defaultdict(list)
    for game in outcomes:
        for name, value in game.items():
            by_name[name].append(value)
    return {_OUTCOME + name: values for name, values in by_name.items()}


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
    """Tracks running episodes, and summarises the latest finished ones.

    A tick logs those that end. Python later takes them from the log, and scores them in the order
    of their copies' steps in the batch, so that timing cannot reorder them.
    """

    xp: Any = np

    def __init__(
        self,
        lanes: int,
        on_end: Callable[[Episode], None] | None,
        env: EnvInfo,
        agents: tuple[Any, ...] = (),
        notes: int = 0,
    ) -> None:
        self.finished = 0
        self.info_names: set[str] = set()
        """What the infos have held, at least until each of `env.info_keys` was among it."""
        self._agents, self._keys, self._on_end = agents or (None,), env.info_keys, on_end
        self.lanes, self.age = np.arange(lanes), np.zeros(lanes, np.int32)
        """`age` has the steps that each lane has taken in its current episode."""
        self._totals = np.zeros((lanes, 1 + len(self._keys)))
        reporting = env.trained_policies if env.traits.has_one_info else ()
        self._reports = sum(len(policy.agents) for policy in reporting) or 1
        """How many times each number of an info is in the totals."""
        self._notes = _RETURN + self._totals.shape[1]
        self.log = np.zeros((LOG_DEPTH, lanes, self._notes + notes))
        self.logged = np.zeros(lanes, np.int64)
        self.taken: list[Finished] = []
        """Those that have been taken from the log, and not yet scored."""
        self.unpaid: dict[int, Finished] = {}
        """By lane, the episodes of agents that have left and may still be paid."""
        names = "returns", "lengths", "successes", *env.info_columns
        self._recent = {name: deque[float](maxlen=EPISODE_WINDOW) for name in names}

    def record(self, outcome: Outcome, clock: Any, *notes: Any) -> None:
        """`clock` has the steps that each lane's copy has taken in the batch."""
        xp, stepped = self.xp, outcome.stepped
        paid = outcome.reward[:, None]
        paid = xp.concatenate([paid, outcome.reported], 1) if self._keys else paid
        self._totals += xp.where(stepped[:, None], paid, 0)
        self.age += stepped
        ended = stepped & (outcome.terminated | outcome.truncated)
        if xp is not np or np.count_nonzero(ended):
            fields = self.lanes, clock, self.age, outcome.terminated, outcome.success, self._totals
            self.log[self.logged, self.lanes] = xp.column_stack([*fields, *notes])
            self.logged += ended & ~outcome.unscored
            self._totals[:] = xp.where(ended[:, None], 0, self._totals)
            self.age *= ~ended

    def take(
        self, infos: Mapping[int, dict[Any, Any]] | None = None, unpaid: Collection[int] = ()
    ) -> bool:
        """Empty the log, and return whether it held any. With `infos` it has one for each lane.

        The latest episodes of the `unpaid` lanes are kept from being scored, until `paid_up`.
        """
        if not np.count_nonzero(self.logged):
            return False
        for lane in unpaid:
            self.logged[lane] -= 1
            entry = self.log[self.logged[lane], lane][None].copy()
            self.unpaid[lane] = entry, () if infos is None else [infos[lane]]
        entries = self.log[(np.arange(self.logged.max())[:, None] < self.logged).nonzero()]
        own = (
            () if infos is None else [infos[lane] for lane in entries[:, LANE].astype(int).tolist()]
        )
        self.taken.append((entries, own))
        self.logged[:] = 0
        return True

    def paid_up(self, lanes: Iterable[int], clocks: np.ndarray) -> None:
        for lane in (lane for lane in lanes if lane in self.unpaid):
            self.taken.append(finished := self.unpaid.pop(lane))
            finished[0][0, CLOCK] = clocks[lane]

    def credit(self, lanes: np.ndarray, reward: np.ndarray) -> None:
        """Add rewards to lanes that have not acted yet in their episodes."""
        self._totals[lanes, 0] += reward

    def amend(self, lanes: np.ndarray, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Add to the episodes that await pay what came of them while others acted."""
        for lane, paid, ends in zip(lanes.tolist(), reward, terminated, strict=True):
            for entry in self.unpaid.get(lane, [()])[0]:
                entry[_RETURN] += paid
                entry[_TERMINATED] = entry[_TERMINATED] or ends

    def sit_out(self, lanes: np.ndarray, clocks: np.ndarray, has_infos: bool) -> None:
        """Score the lanes whose games ended before they had a turn."""
        entries = np.zeros((len(lanes), self.log.shape[2]))
        entries[:, LANE], entries[:, CLOCK], entries[:, _RETURN:] = (
            lanes,
            clocks[lanes],
            self._totals[lanes],
        )
        entries[:, _TERMINATED], entries[:, _SUCCESS] = True, np.nan
        self.taken.append((entries, [{} for _ in lanes if has_infos]))
        self.restart(lanes)

    def adopt(self, taken: Iterable[Finished], first_lane: int) -> None:
        """Take in episodes that were played elsewhere, on lanes that start here at `first_lane`."""
        for entries, infos in taken:
            self.taken.append((entries := entries.copy(), infos))
            entries[:, LANE] += first_lane

    def score(self) -> None:
        """Count the episodes that have been taken in the statistics, and show the listener them."""
        if not self.taken:
            return
        taken, self.taken = self.taken, []
        entries = np.concatenate([entries for entries, _ in taken])
        order = np.lexsort((entries[:, LANE], entries[:, CLOCK]))
        entries, self.finished = entries[order], self.finished + len(entries)
        entries[:, _RETURN + 1 : self._notes] /= self._reports
        outcomes = self._outcomes(entries[:, self._notes :])
        for name, values in self._scores(entries, outcomes).items():
            self._recent.setdefault(name, deque(maxlen=EPISODE_WINDOW)).extend(values)
        if self._on_end is not None:
            infos = [info for _, infos in taken for info in infos]
            for index, (place, entry) in enumerate(zip(order, entries.tolist(), strict=True)):
                own = outcomes[index] if outcomes else {}
                self._on_end(self._episode(entry, infos[place] if infos else {}, own))

    def restart(self, lanes: np.ndarray | slice | int) -> None:
        self.age[lanes] = 0
        self._totals[lanes] = 0

    def _outcomes(self, notes: np.ndarray) -> Sequence[Mapping[str, float]]:
        """Return those of each game, if its episodes are games."""
        return ()

    def _scores(self, entries: np.ndarray, outcomes: Iterable[Mapping[str, float]]) -> Scores:
        latest, successes = entries[-EPISODE_WINDOW:].T, entries[:, _SUCCESS]
        names = "returns", *map(column_of, self._keys)
        scores = dict(zip(names, latest[_RETURN : self._notes].tolist(), strict=True))
        scores["lengths"] = latest[_LENGTH].astype(int).tolist()
        scores["successes"] = successes[successes == successes][-EPISODE_WINDOW:].tolist()
        return scores | _scores_of_games(outcomes)

    def _episode(self, entry: list[float], info: Any, outcomes: Mapping[str, float]) -> Episode:
        lane, success = int(entry[LANE]), entry[_SUCCESS]
        return Episode(
            lane,
            entry[_RETURN],
            int(entry[_LENGTH]),
            bool(entry[_TERMINATED]),
            info,
            self._agents[lane % len(self._agents)],
            None if math.isnan(success) else success,
            dict(zip(self._keys, entry[_RETURN + 1 : self._notes], strict=True)),
            outcomes,
        )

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
