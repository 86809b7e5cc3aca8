"""The tick: all that happens around one step of the envs, written once for NumPy and torch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.port import BadStepError
from rlkit.errors import TrainingError
from rlkit.execution.routine import Part, in_turn
from rlkit.execution.twins import seen_by_torch
from rlkit.models.codecs import ActionWriter
from rlkit.models.recorders import bookkeeping_recorder
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import LOG_DEPTH, Episodes, Outcome

# Recording takes as long as some hundreds of ticks in NumPy do, so a short run is quicker without.
_TICKS_BEFORE_RECORDING = 256


class Halves(NamedTuple):
    """The parts of a routine that come before the envs' step, and after it."""

    acting: Sequence[Part]
    recording: Sequence[Part]
    next_batch: Part | None = None
    """Once they are recorded: it lets go of the steps so far, where none is held."""


class Tick:
    """The tick of an env with one agent, where each copy is one lane.

    Its first half gathers the model's inputs, acts, and hands the actions over. Its second checks
    the results, writes them to the tapes, and adds up the episodes. Neither needs Python, unless it
    raises the flag `needs_python`.
    """

    xp: Any = np
    holds_rows = False
    """Whether rows that a batch has no room for wait for the next, as opposed to being dropped."""

    def __init__(
        self,
        env: EnvInfo,
        collectors: Sequence[Collector],
        episodes: Episodes,
        explore: bool,
        is_recorded: bool,
    ) -> None:
        self.env, self.collectors, self.episodes = env, list(collectors), episodes
        self.all_episodes = all_episodes(collectors, episodes)
        self.buffers, self._explore = Buffers(env, copies := len(episodes.lanes)), explore
        self.wanted = np.zeros(copies, bool)
        """The copies that are to step if they are ready."""
        self.steps, self.before = np.zeros(copies, np.int64), np.zeros(copies, np.int64)
        """The steps that each copy has taken, and those that it had when the batch was opened."""
        self.needs_python, self._is_bad = np.zeros(1, bool), np.zeros(1, bool)
        self.most_logged = np.full(1, LOG_DEPTH)
        """So many episodes in one lane's log raise the flag."""
        self.decoder = ActionWriter(env.actions)
        # Rows whose width varies would need a recording for each.
        is_ragged = any(collector.codec.is_ragged for collector in collectors)
        self._patience = _TICKS_BEFORE_RECORDING if is_recorded and not is_ragged else np.inf
        self.recorder = bookkeeping_recorder(is_recorded)
        self._made_for: list[Any] = []
        self._halves: Halves | None = None

    @property
    def taken(self) -> np.ndarray:
        """Each copy's steps in the batch."""
        return self.steps - self.before

    def halves(self, ticks: int) -> Halves:
        """Return the parts with which to take about so many ticks."""
        if self._patience >= ticks:
            self._halves = self._halves or Halves([self.act], [self._record_in_numpy])
            return self._halves
        self._patience = -1
        made_for = [(c.tape.capacity, c.actor, c.acts_on_fixed_buffers) for c in self.collectors]
        if self._halves is None or made_for != self._made_for:
            self._made_for, self._halves = made_for, self._recorded_halves()
        return self._halves

    def close(self) -> None:
        self.recorder.close()
        self._halves, self._made_for = None, []

    def act(self) -> None:
        """Take the first half in NumPy, and run the models only for the lanes that act."""
        self._pick_and_act(self.collectors)
        self.hand_over()

    def pick(self) -> None:
        self.buffers.acting[:] = acting = self.wanted & self.buffers.ready
        self.buffers.stepped[:] = self.collectors[0].acting[:] = acting

    def hand_over(self) -> None:
        (collector,) = self.collectors
        samples = collector.tape.columns["action"][collector.slots()]
        self.decoder.write(samples, self.buffers.actions)

    def record(self) -> None:
        """Take the second half. If any result is unusable, none of them counts."""
        is_bad, outcomes = None, self.outcomes()
        for collector, outcome in zip(self.collectors, outcomes, strict=True):
            faults = collector.faults(outcome).any()
            is_bad = faults if is_bad is None else is_bad | faults
        self._is_bad[:] = is_bad
        self.write(~self._is_bad, outcomes)
        self.needs_python |= self._is_bad
        for episodes in self.all_episodes:
            self.needs_python |= (episodes.logged >= self.most_logged).any()

    def write(self, is_good: Any, outcomes: Sequence[Outcome]) -> None:
        stepped = self.buffers.stepped & is_good
        self.steps += stepped
        self.collectors[0].record(outcomes[0]._replace(stepped=stepped), self.taken)

    def observe(self) -> None:
        """Put what new envs show onto the tapes."""
        self.buffers.stepped[:] = self.needs_python[:] = False
        self.record()
        self.look(None)

    def look(self, final_infos: dict[int, dict[Any, Any]] | None) -> bool:
        """Do what the flag was raised for, and return whether any episode of the env has ended."""
        self.needs_python[0] = False
        if self._is_bad[0]:
            for collector, outcome in zip(self.collectors, self.outcomes(), strict=True):
                self._blamed(collector, partial(collector.raise_fault, outcome))
        return self._take_episodes(final_infos)

    def lose(self, copies: np.ndarray, whole_episodes: bool) -> None:
        """With `whole_episodes`, the unfinished episode of a lost env is taken off the tape."""
        if whole_episodes:
            self.steps[copies] -= (age := self.episodes.age[copies])
            self.collectors[0].take_back(copies, age)
        self.collectors[0].break_off(copies)

    def deciding(self) -> np.ndarray:
        """Return how many trained agents decide in each copy's next step."""
        return np.ones(len(self.steps), np.int64)

    def trained_agents(self) -> np.ndarray:
        """Return how many rows each copy's next step is expected to bring."""
        return np.ones(len(self.steps), np.int64)

    def open_rows(self) -> int:
        """Decisions of trained policies that are waiting for their rewards."""
        return 0

    def settled(self) -> list[np.ndarray]:
        """Return, for each collector, how many of each lane's new rows can no longer change."""
        return [collector.taken.copy() for collector in self.collectors]

    def latest_lanes(self) -> list[np.ndarray]:
        """Return, for each collector, the lanes that got a row in the latest tick."""
        return [outcome.stepped.nonzero()[0] for outcome in self.outcomes()]

    def explained(self, error: BadStepError) -> TrainingError:
        when = f"Its copies had finished up to {self.steps.max()} steps."
        if error.copy is not None:
            steps, age = self.steps[error.copy], self.episodes.age[error.copy]
            when = f"It had finished {steps} steps, {age} of them in this episode."
        return TrainingError(f"{error} {when} Nothing trained on it.")

    @contextmanager
    def bad_steps_explained(self) -> Iterator[None]:
        try:
            yield
        except BadStepError as error:
            raise self.explained(error) from None

    def outcomes(self) -> list[Outcome]:
        """Return each collector's part of the results."""
        outcome = Outcome(*(getattr(self.buffers, name) for name in Outcome._fields))
        return [trimmed(outcome, self.collectors[0])]

    def _take_episodes(self, final_infos: dict[int, dict[Any, Any]] | None) -> bool:
        return self.episodes.take(final_infos)

    def _blamed(self, collector: Collector, function: Callable[[], object]) -> None:
        """Call a function whose errors are about the collector's lanes."""
        function()

    def _recorded_halves(self) -> Halves:
        self._halves, twin = None, seen_by_torch(self, is_journaled=True)
        before, between, after = [twin.pick], list[Part](), [twin.hand_over]
        for collector, its_twin in zip(self.collectors, twin.collectors, strict=True):
            if collector.acts_on_fixed_buffers:
                act = partial(self._act_in_python, collector)
                stages = collector.in_stages(its_twin, self._explore, act)
                before, after = [*before, stages.gather], [stages.keep, *after]
                between += stages.decide
        # The others go first, since self-play's opponents may use the learner's own buffers.
        others = [collector for collector in self.collectors if not collector.acts_on_fixed_buffers]
        in_python = [partial(self._pick_and_act, others)] if others else []
        next_batch = [collector.start_counting for collector in twin.collectors]
        first, second, last, opening = (
            self.recorder(partial(in_turn, functions))
            for functions in (before, after, [twin.record], next_batch)
        )
        return Halves([*in_python, first, *between, second], [last], opening)

    def _pick_and_act(self, collectors: Sequence[Collector]) -> None:
        self.pick()
        for collector in collectors:
            self._act_in_python(collector)

    def _record_in_numpy(self) -> None:
        self._patience -= 1
        self.record()

    def _act_in_python(self, collector: Collector) -> None:
        self._blamed(collector, partial(collector.act, self._explore))


def all_episodes(collectors: Sequence[Collector], whole: Episodes) -> list[Episodes]:
    """Return those of each policy, and then the env's own if it has several agents."""
    return list(dict.fromkeys([*(collector.episodes for collector in collectors), whole]))


def trimmed(outcome: Outcome, collector: Collector) -> Outcome:
    """Return it without the padding that all of its observations have."""
    if not (codec := collector.codec).is_ragged:
        return outcome
    return outcome._replace(
        obs=codec.trimmed(outcome.obs), final_obs=codec.trimmed(outcome.final_obs)
    )
