"""The env stepper for several agents, which `PackedTeam` packs into one record for each copy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.multi_agent.record import GAME, action_spans, record_layout
from rlkit.envs.vector.base import BadStepError, StepResult, VecEnv
from rlkit.sampling.acting import Steps
from rlkit.sampling.checks import check_rewards
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.opponents import opponents_among
from rlkit.sampling.outcomes import Referee
from rlkit.sampling.stepper import EnvStepper


class _Side(NamedTuple):
    collector: Collector
    record: np.ndarray
    span: slice
    """Of its agents' actions."""
    decided_at: np.ndarray
    """The env step of each lane's latest decision."""

    def lanes(self, copies: np.ndarray, flags: np.ndarray) -> np.ndarray:
        """Return the lanes of these copies whose flags, [all copies, seats], are set."""
        return self.collector.lanes.reshape(flags.shape)[copies][flags[copies]]


class TeamStepper(EnvStepper):
    """A decision stays in the row at its lane's cursor until its reward is whole."""

    def __init__(
        self,
        env: EnvInfo,
        envs: VecEnv,
        collectors: Sequence[Collector],
        episodes: Episodes,
        whole_episodes: bool,
    ) -> None:
        super().__init__(envs, collectors, episodes, whole_episodes)
        assert env.cast is not None
        records = envs.obs.view(record_layout(env.cast))[:, 0]
        spans, width = action_spans(env.cast.seated)
        self._sides = [
            _Side(c, records[c.spec.name], spans[c.spec.name], np.zeros(len(c.lanes), np.int64))
            for c in collectors
        ]
        for collector in collectors:  # new envs owe nothing
            collector.episodes.paid_up(list(collector.episodes.unpaid))
        self._trained = [side for side in self._sides if not side.collector.spec.frozen]
        self._games, self._opponents = records[GAME], opponents_among(collectors)
        self._takes_turns = self.holds_rows = env.takes_turns
        is_a_contest = env.takes_turns or len(env.cast.sides) > 1
        self._referee = Referee(env.cast) if is_a_contest else None
        self._actions = np.zeros((len(records), width), np.float32)
        self.steps = np.zeros(len(records), np.int64)

    def observe(self) -> None:
        for collector, record, *_ in self._sides:
            with _blamed_on_its_agent(collector):
                collector.observe(_by_lane(record["obs"], collector))

    def trained_agents(self) -> np.ndarray:
        if self._takes_turns:
            return super().trained_agents()
        return np.sum([side.record["present"].sum(1) for side in self._trained], axis=0)

    def open_rows(self) -> int:
        return sum(int(side.record["waits"].sum()) for side in self._trained)

    def settled(self) -> list[np.ndarray]:
        counts = super().settled()
        for side, count in zip(self._sides, counts, strict=True):
            # An agent that has left may still be paid, so its last row waits for the episode's end.
            count -= side.record["away"].ravel() & (count > 0) & (not side.collector.spec.frozen)
        return counts

    def decide(self, copies: np.ndarray, explore: bool, steps: Steps) -> np.ndarray:
        if self._opponents is not None:
            self._opponents.draw(copies)
        for side in self._sides:
            if len(lanes := side.lanes(copies, side.record["present"])):
                own = steps
                if isinstance(steps, np.ndarray):
                    own = steps[copies.searchsorted(lanes // side.collector.spec.seats)]
                self._decide(side, lanes, explore, own)
        return self._actions[copies]

    def record(self, copies: np.ndarray, result: StepResult) -> list[np.ndarray]:
        copies, result = self._without_the_lost(copies, result)
        closed = [side.lanes(copies, side.record["closes"]) for side in self._sides]
        for side, lanes in zip(self._sides, closed, strict=True):
            with _blamed_on_its_agent(side.collector):
                self._record(side, lanes, result)
                if len(lanes) < len(copies) * side.collector.spec.seats:
                    self._pay_the_others(side, copies)
                if side.collector.episodes.unpaid:
                    self._score_the_paid_up(side, copies, result)
        self.holds_rows = self.holds_rows or any(
            side.record["away"].any() for side in self._trained
        )
        self.steps[copies] += 1
        self.episodes.record(copies, result, self._judge(copies, result))
        return closed

    def _decide(self, side: _Side, lanes: np.ndarray, explore: bool, steps: Steps) -> None:
        spec = side.collector.spec
        actions = np.zeros((len(side.collector.lanes), spec.env.actions.width), np.float32)
        with _blamed_on_its_agent(side.collector):
            actions[lanes] = side.collector.act(lanes, explore, steps).reshape(len(lanes), -1)
        self._actions[:, side.span] = actions.reshape(len(self._actions), -1)
        side.decided_at[lanes] = self.steps[lanes // spec.seats]

    def _record(self, side: _Side, lanes: np.ndarray, whole: StepResult) -> None:
        collector, record, *_ = side
        place = np.divmod(lanes, collector.spec.seats)
        reward, terminated, truncated = (record[name][place] for name in StepResult._fields[:3])
        reported = None if whole.reported is None else record["reported"][place]
        result = StepResult(reward, terminated, truncated, {}, {}, (), reported)
        for lane in lanes[terminated | truncated].tolist():
            copy, seat = divmod(lane, collector.spec.seats)
            success = record["success"][copy, seat]
            known = {} if np.isnan(success) else {"success": success}
            infos = whole.final_info.get(copy, {})
            result.final_info[lane] = infos.get(collector.spec.agents[seat], known)
            if record["away"][copy, seat]:
                collector.episodes.await_pay(lane)
            if record["truncated"][copy, seat]:
                result.final_obs[lane] = record["final_obs"][copy, seat].copy()
        obs = _by_lane(record["obs"], collector)
        collector.record(lanes, result, obs, env_step=side.decided_at[lanes])

    def _pay_the_others(self, side: _Side, copies: np.ndarray) -> None:
        """Credit rewards to agents with no open decision: they have left, or have not acted yet."""
        collector, record, *_ = side
        reward, credit, terminated = record["reward"], record["credit"], record["terminated"]
        if len(lanes := side.lanes(copies, ((reward != 0) | terminated) & ~record["closes"])):
            collector.amend(lanes, reward.ravel()[lanes], terminated.ravel()[lanes])
        if self._takes_turns:
            lanes = side.lanes(copies, credit != 0)
            check_rewards(lanes, credit.ravel()[lanes])
            collector.episodes.credit(lanes, credit.ravel()[lanes])
            collector.episodes.sit_out(side.lanes(copies, record["sat_out"]))

    def _score_the_paid_up(self, side: _Side, copies: np.ndarray, result: StepResult) -> None:
        """Score the episodes of agents that had left, once they are back or the game is over."""
        is_settled = ~side.record["away"]
        is_settled[copies[result.terminated | result.truncated]] = True
        side.collector.episodes.paid_up(side.lanes(copies, is_settled).tolist())

    def _judge(self, copies: np.ndarray, result: StepResult) -> dict[int, dict[str, float]]:
        if self._referee is None:
            return {}
        outcomes, opponents = {}, self._opponents
        for copy in copies[result.terminated | result.truncated].tolist():
            returns, sides = (self._games[name][copy].tolist() for name in ("returns", "sides"))
            own = self._referee.outcomes(
                returns, sides, opponents.kind(copy) if opponents else None
            )
            if opponents is not None:
                opponents.end_game(copy, own["win_rate"] + own["draw_rate"] / 2)
            outcomes[copy] = own
        return outcomes

    def _lose(self, copies: np.ndarray) -> None:
        if self._whole_episodes:
            self.steps[copies] -= self.episodes.age[copies]
        for collector in self.collectors:
            tape, seats = collector.tape, collector.spec.seats
            lanes = collector.lanes.reshape(-1, seats)[copies].ravel()
            for lane in lanes if self._whole_episodes else ():
                slots = tape.slots(lane, np.arange(collector.start[lane], tape.cursor[lane]))
                tape.cursor[lane] -= (
                    tape.columns["env_step"][slots] >= self.steps[lane // seats]
                ).sum()
                collector.episodes.restart(lane)
            collector.episodes.paid_up(lanes.tolist())
            collector.break_off(lanes)
        self.episodes.restart(copies)


def _by_lane(by_copy: np.ndarray, collector: Collector) -> np.ndarray:
    by_copy = collector.spec.env.observations.trimmed(by_copy)
    return by_copy.reshape(-1, *by_copy.shape[2:])


@contextmanager
def _blamed_on_its_agent(collector: Collector) -> Iterator[None]:
    try:
        yield
    except BadStepError as error:
        copy, seat = divmod(error.copy or 0, collector.spec.seats)
        problem = f"for the agent {collector.spec.agents[seat]}, {error.problem}"
        raise BadStepError(copy, problem) from None
