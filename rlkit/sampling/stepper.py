"""Env steppers, which step env copies with the policies' actions and record the results."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from rlkit.envs.vector.base import BadStepError, StepResult, VecEnv
from rlkit.errors import TrainingError
from rlkit.sampling.acting import Steps
from rlkit.sampling.collector import Collector
from rlkit.sampling.episodes import Episodes


class EnvStepper(ABC):
    """Steps env copies with the policies' actions, and writes the results to the tapes."""

    steps: np.ndarray
    """Env steps that each copy has taken."""
    holds_rows = False
    """Whether rows that a batch has no room for wait for the next, as opposed to being dropped."""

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

    def tick(
        self, copies: np.ndarray, explore: bool = True, steps: Steps = None
    ) -> list[np.ndarray]:
        """Step these ready copies, and return the lanes that got a row on each collector."""
        return self.record(copies, self.envs.step(copies, self.decide(copies, explore, steps)))

    @abstractmethod
    def decide(self, copies: np.ndarray, explore: bool, steps: Steps) -> np.ndarray:
        """Return these ready copies' actions. An array of `steps` has one for each of them."""

    @abstractmethod
    def record(self, copies: np.ndarray, result: StepResult) -> list[np.ndarray]:
        """Put these copies' steps onto the tapes, and return the lanes that got a row on each."""

    def trained_agents(self) -> np.ndarray:
        """Return how many rows each copy's next step is expected to bring."""
        return np.ones(len(self.steps), np.int64)

    def open_rows(self) -> int:
        """Decisions of trained policies that are waiting for their rewards."""
        return 0

    def settled(self) -> list[np.ndarray]:
        """Return, for each collector, how many of each lane's new rows can no longer change."""
        return [collector.taken for collector in self.collectors]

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

    def _without_the_lost(
        self, copies: np.ndarray, result: StepResult
    ) -> tuple[np.ndarray, StepResult]:
        """Return the copies that really stepped, and their result."""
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
    """The stepper for envs with one agent, where each copy is one lane."""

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

    def decide(self, copies: np.ndarray, explore: bool, steps: Steps) -> np.ndarray:
        return self._collector.act(copies, explore, steps)

    def record(self, copies: np.ndarray, result: StepResult) -> list[np.ndarray]:
        if result.lost:
            copies, result = self._without_the_lost(copies, result)
        self._collector.record(copies, result, self.envs.obs)
        return [copies]

    def _lose(self, copies: np.ndarray) -> None:
        if self._whole_episodes:
            self.steps[copies] -= self.episodes.age[copies]
            self.episodes.restart(copies)
        self._collector.break_off(copies)
