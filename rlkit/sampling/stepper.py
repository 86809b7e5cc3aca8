"""Env steppers, which step env copies with the policies' actions and record the results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.multi_agent.packing import action_spans, record_layout
from rlkit.envs.vector.base import BadStepError, StepResult, VecEnv
from rlkit.errors import TrainingError
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episodes


class EnvStepper(ABC):
    steps: np.ndarray
    """Env steps that each copy has taken."""

    def __init__(
        self,
        envs: VecEnv,
        collectors: Sequence[Collector],
        episodes: Episodes,
        whole_episodes: bool,
    ) -> None:
        """With `whole_episodes`, the unfinished episode of a lost env is taken off the tape."""
        self.envs, self.collectors, self.episodes = envs, collectors, episodes
        self._whole_episodes = whole_episodes

    @abstractmethod
    def observe(self) -> None:
        """Put what the envs show now onto the tapes. After that, each tick does."""

    @abstractmethod
    def tick(self, copies: np.ndarray, explore: bool = True) -> list[np.ndarray]:
        """Step these ready copies, and return the lanes that acted on each collector."""

    def trained_agents(self) -> np.ndarray:
        """How many will act in each copy's next step."""
        return np.ones(len(self.steps), np.int64)

    @contextmanager
    def bad_steps_explained(self) -> Iterator[None]:
        try:
            yield
        except BadStepError as error:
            when = f"Its copies had finished up to {self.steps.max()} steps."
            if error.copy is not None:
                steps, age = self.steps[error.copy], self.episodes.age[error.copy]
                when = f"It had finished {steps} steps, {age} of them in this episode."
            raise TrainingError(f"{error} {when} Nothing trained on it.") from None

    def _step(self, copies: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, StepResult]:
        """The copies that really stepped, and their result."""
        result = self.envs.step(copies, actions)
        if not result.lost:
            return copies, result
        self._lose(np.array(result.lost))
        stepped = ~np.isin(copies, result.lost)
        reward, terminated, truncated = (column[stepped] for column in result[:3])
        kept = result._replace(reward=reward, terminated=terminated, truncated=truncated)
        if result.reported is not None:
            kept = kept._replace(reported=result.reported[stepped])
        return copies[stepped], kept

    @abstractmethod
    def _lose(self, copies: np.ndarray) -> None: ...


class SingleAgentStepper(EnvStepper):
    """For one agent, whose lanes are the copies."""

    def __init__(
        self,
        envs: VecEnv,
        collectors: Sequence[Collector],
        episodes: Episodes,
        whole_episodes: bool,
    ) -> None:
        super().__init__(envs, collectors, episodes, whole_episodes)
        (self._collector,) = collectors
        self.steps = self._collector.tape.cursor

    def observe(self) -> None:
        self._collector.observe(self.envs.obs)

    def tick(self, copies: np.ndarray, explore: bool = True) -> list[np.ndarray]:
        copies, result = self._step(copies, self._collector.act(copies, explore))
        self._collector.record(copies, result, self.envs.obs)
        return [copies]

    def _lose(self, copies: np.ndarray) -> None:
        if self._whole_episodes:
            self.steps[copies] -= self.episodes.age[copies]
            self.episodes.restart(copies)
        self._collector.break_off(copies)


class MultiAgentStepper(EnvStepper):
    """For several agents, which `PackedTeam` packs into one record for each copy."""

    def __init__(
        self,
        envs: VecEnv,
        collectors: Sequence[Collector],
        episodes: Episodes,
        whole_episodes: bool,
    ) -> None:
        super().__init__(envs, collectors, episodes, whole_episodes)
        policies = [collector.spec for collector in collectors]
        records, spans = envs.obs.view(record_layout(policies))[:, 0], action_spans(policies)
        self._parts = [(t, records[t.spec.name], spans[t.spec.name]) for t in collectors]
        self._actions = np.zeros((len(records), spans[policies[-1].name].stop), np.float32)
        self.steps = np.zeros(len(records), np.int64)

    def observe(self) -> None:
        for collector, record, _ in self._parts:
            with _blamed_on_its_agent(collector):
                collector.observe(_by_lane(record["obs"]))

    def trained_agents(self) -> np.ndarray:
        counts = [
            r["present"].sum(1) for collector, r, _ in self._parts if not collector.spec.frozen
        ]
        return np.sum(counts, axis=0)

    def tick(self, copies: np.ndarray, explore: bool = True) -> list[np.ndarray]:
        acted = []
        for collector, record, span in self._parts:
            seats, width = collector.spec.seats, collector.spec.env.actions.width
            lanes = (copies[:, None] * seats + np.arange(seats))[record["present"][copies]]
            actions = np.zeros((len(collector.lanes), width), np.float32)
            with _blamed_on_its_agent(collector):
                actions[lanes] = collector.act(lanes, explore).reshape(len(lanes), width)
            self._actions[:, span] = actions.reshape(len(self._actions), -1)
            acted.append(lanes)
        copies, result = self._step(copies, self._actions[copies])
        if result.lost:
            seats_of = (collector.spec.seats for collector in self.collectors)
            acted = [a[np.isin(a // s, copies)] for a, s in zip(acted, seats_of, strict=True)]
        for (collector, record, _), lanes in zip(self._parts, acted, strict=True):
            with _blamed_on_its_agent(collector):
                self._record(collector, record, lanes, result)
                if len(lanes) < len(copies) * collector.spec.seats:
                    _credit_the_absent(collector, record, copies, lanes)
        self.steps[copies] += 1
        self.episodes.record(copies, result)
        return acted

    def _record(
        self, collector: Collector, record: np.ndarray, lanes: np.ndarray, whole: StepResult
    ) -> None:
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
            if record["truncated"][copy, seat]:
                result.final_obs[lane] = record["final_obs"][copy, seat].copy()
        collector.record(lanes, result, _by_lane(record["obs"]), env_step=self.steps[place[0]])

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
            collector.break_off(lanes)
        self.episodes.restart(copies)


def _credit_the_absent(
    collector: Collector, record: np.ndarray, copies: np.ndarray, acted: np.ndarray
) -> None:
    seats = collector.spec.seats
    lanes = np.setdiff1d((copies[:, None] * seats + np.arange(seats)).ravel(), acted)
    reward, terminated = (
        record[name][np.divmod(lanes, seats)] for name in ("reward", "terminated")
    )
    if (news := (reward != 0) | terminated).any():
        collector.amend(lanes[news], reward[news], terminated[news])


def _by_lane(by_copy: np.ndarray) -> np.ndarray:
    return by_copy.reshape(-1, *by_copy.shape[2:])


@contextmanager
def _blamed_on_its_agent(collector: Collector) -> Iterator[None]:
    try:
        yield
    except BadStepError as error:
        copy, seat = divmod(error.copy or 0, collector.spec.seats)
        problem = f"for the agent {collector.spec.agents[seat]}, {error.problem}"
        raise BadStepError(copy, problem) from None


def episodes_of(
    env: EnvInfo, collectors: Sequence[Collector], on_end: Callable[..., None] | None = None
) -> Episodes:
    """The env's own episodes: those of its only agent, or of all its agents together."""
    first = collectors[0]
    if not first.spec.agents:
        return first.episodes
    return Episodes(len(first.lanes) // first.spec.seats, on_end, env)


def make_stepper(
    envs: VecEnv, collectors: Sequence[Collector], episodes: Episodes, whole_episodes: bool = False
) -> EnvStepper:
    stepper = (MultiAgentStepper if collectors[0].spec.agents else SingleAgentStepper)(
        envs, collectors, episodes, whole_episodes
    )
    with stepper.bad_steps_explained():
        stepper.observe()
    return stepper
