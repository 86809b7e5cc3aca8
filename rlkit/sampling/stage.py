"""One step of some env copies, from the policies' actions to the rows on their tapes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from rlkit.envs.team import action_spans, record_layout
from rlkit.envs.vector import BadStepError, Lanes, Outcome
from rlkit.errors import TrainingError
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.track import Track


class Stage(ABC):
    steps: np.ndarray
    """Env steps that each copy has taken."""

    def __init__(
        self, envs: Lanes, tracks: Sequence[Track], episodes: Episodes, whole_episodes: bool
    ) -> None:
        """With `whole_episodes`, the unfinished episode of a lost env is taken off the tape."""
        self.envs, self.tracks, self.episodes = envs, tracks, episodes
        self._whole_episodes = whole_episodes

    @abstractmethod
    def observe(self) -> None:
        """Put what the envs show now onto the tapes. After that, each tick does."""

    @abstractmethod
    def tick(self, copies: np.ndarray, explore: bool = True) -> list[np.ndarray]:
        """Step these ready copies, and return the lanes that acted on each track."""

    def trained_agents(self) -> np.ndarray:
        """How many will act in each copy's next step."""
        return np.ones(len(self.steps), np.int64)

    @contextmanager
    def bad_steps_explained(self) -> Iterator[None]:
        try:
            yield
        except BadStepError as error:
            when = f"Its copies had finished up to {self.steps.max()} steps."
            if error.lane is not None:
                steps, age = self.steps[error.lane], self.episodes.age[error.lane]
                when = f"It had finished {steps} steps, {age} of them in this episode."
            raise TrainingError(f"{error} {when} Nothing trained on it.") from None

    def _step(self, copies: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, Outcome]:
        """The copies that really stepped, and their outcome."""
        outcome = self.envs.step(copies, actions)
        if not outcome.lost:
            return copies, outcome
        self._lose(np.array(outcome.lost))
        stepped = ~np.isin(copies, outcome.lost)
        reward, terminated, truncated = (column[stepped] for column in outcome[:3])
        kept = outcome._replace(reward=reward, terminated=terminated, truncated=truncated)
        return copies[stepped], kept

    @abstractmethod
    def _lose(self, copies: np.ndarray) -> None: ...


class Solo(Stage):
    """For one agent, whose lanes are the copies."""

    def __init__(
        self, envs: Lanes, tracks: Sequence[Track], episodes: Episodes, whole_episodes: bool
    ) -> None:
        super().__init__(envs, tracks, episodes, whole_episodes)
        (self._track,) = tracks
        self.steps = self._track.tape.cursor

    def observe(self) -> None:
        self._track.observe(self.envs.obs)

    def tick(self, copies: np.ndarray, explore: bool = True) -> list[np.ndarray]:
        copies, outcome = self._step(copies, self._track.act(copies, explore))
        self._track.record(copies, outcome, self.envs.obs)
        return [copies]

    def _lose(self, copies: np.ndarray) -> None:
        if self._whole_episodes:
            self.steps[copies] -= self.episodes.age[copies]
            self.episodes.restart(copies)
        self._track.break_off(copies)


class Team(Stage):
    """For several agents, which `envs.team` packs into one record for each copy."""

    def __init__(
        self, envs: Lanes, tracks: Sequence[Track], episodes: Episodes, whole_episodes: bool
    ) -> None:
        super().__init__(envs, tracks, episodes, whole_episodes)
        roles = [track.role for track in tracks]
        records, spans = envs.obs.view(record_layout(roles))[:, 0], action_spans(roles)
        self._parts = [(t, records[t.role.policy], spans[t.role.policy]) for t in tracks]
        self._actions = np.zeros((len(records), spans[roles[-1].policy].stop), np.float32)
        self.steps = np.zeros(len(records), np.int64)

    def observe(self) -> None:
        for track, record, _ in self._parts:
            with _blamed_on_its_agent(track):
                track.observe(_by_lane(record["obs"]))

    def trained_agents(self) -> np.ndarray:
        counts = [r["present"].sum(1) for track, r, _ in self._parts if not track.role.frozen]
        return np.sum(counts, axis=0)

    def tick(self, copies: np.ndarray, explore: bool = True) -> list[np.ndarray]:
        acted = []
        for track, record, span in self._parts:
            seats, width = track.role.seats, track.role.env.actions.width
            lanes = (copies[:, None] * seats + np.arange(seats))[record["present"][copies]]
            actions = np.zeros((len(track.lanes), width), np.float32)
            with _blamed_on_its_agent(track):
                actions[lanes] = track.act(lanes, explore).reshape(len(lanes), width)
            self._actions[:, span] = actions.reshape(len(self._actions), -1)
            acted.append(lanes)
        copies, outcome = self._step(copies, self._actions[copies])
        if outcome.lost:
            seats_of = (track.role.seats for track in self.tracks)
            acted = [a[np.isin(a // s, copies)] for a, s in zip(acted, seats_of, strict=True)]
        for (track, record, _), lanes in zip(self._parts, acted, strict=True):
            with _blamed_on_its_agent(track):
                self._record(track, record, lanes, outcome)
        self.steps[copies] += 1
        self.episodes.record(copies, outcome)
        return acted

    def _record(self, track: Track, record: np.ndarray, lanes: np.ndarray, whole: Outcome) -> None:
        place = np.divmod(lanes, track.role.seats)
        reward, terminated, truncated = (record[name][place] for name in Outcome._fields[:3])
        outcome = Outcome(reward, terminated, truncated, {}, {})
        for lane in lanes[terminated | truncated].tolist():
            copy, seat = divmod(lane, track.role.seats)
            infos = whole.final_info.get(copy, {})
            outcome.final_info[lane] = infos.get(track.role.agents[seat], {})
            if record["truncated"][copy, seat]:
                outcome.final_obs[lane] = record["final_obs"][copy, seat].copy()
        track.record(lanes, outcome, _by_lane(record["obs"]), env_step=self.steps[place[0]])

    def _lose(self, copies: np.ndarray) -> None:
        if self._whole_episodes:
            self.steps[copies] -= self.episodes.age[copies]
        for track in self.tracks:
            tape, seats = track.tape, track.role.seats
            lanes = track.lanes.reshape(-1, seats)[copies].ravel()
            for lane in lanes if self._whole_episodes else ():
                slots = tape.slots(lane, np.arange(track.start[lane], tape.cursor[lane]))
                tape.cursor[lane] -= (
                    tape.columns["env_step"][slots] >= self.steps[lane // seats]
                ).sum()
                track.episodes.restart(lane)
            track.break_off(lanes)
        self.episodes.restart(copies)


def _by_lane(by_copy: np.ndarray) -> np.ndarray:
    return by_copy.reshape(-1, *by_copy.shape[2:])


@contextmanager
def _blamed_on_its_agent(track: Track) -> Iterator[None]:
    try:
        yield
    except BadStepError as error:
        copy, seat = divmod(error.lane or 0, track.role.seats)
        problem = f"for the agent {track.role.agents[seat]}, {error.problem}"
        raise BadStepError(copy, problem) from None


def episodes_of(tracks: Sequence[Track], on_end: Callable[..., None] | None = None) -> Episodes:
    """The env's own episodes: those of its only agent, or of all its agents together."""
    first = tracks[0]
    if not first.role.agents:
        return first.episodes
    return Episodes(len(first.lanes) // first.role.seats, on_end)


def make_stage(
    envs: Lanes, tracks: Sequence[Track], episodes: Episodes, whole_episodes: bool = False
) -> Stage:
    stage = (Team if tracks[0].role.agents else Solo)(envs, tracks, episodes, whole_episodes)
    with stage.bad_steps_explained():
        stage.observe()
    return stage
