"""Plays the same episodes again and again, as they are or under a disturbance."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.source import EnvSource
from rlkit.envs.vector.tensors import OnHost
from rlkit.errors import TrainingError
from rlkit.inspection.disturbances import Disturbance
from rlkit.inspection.games import CUT, Copies, Episode, Games, Lockstep, Solo, Team
from rlkit.inspection.inputs import Frames, concatenated, rows_of
from rlkit.inspection.side import Side, Turn
from rlkit.inspection.steps import Steps, is_kept
from rlkit.seeding import Stream, generator

Watcher = Callable[[Games, list[Episode]], None]


class _Decisions(NamedTuple):
    """Those of one step."""

    places: np.ndarray
    """[4, rows]: the episode, the seat, the time and the age."""
    traces: np.ndarray
    actions: np.ndarray
    is_kept: np.ndarray
    frames: Frames


class Arena:
    """The first of its sides is the one that is inspected, and the only one that is disturbed."""

    def __init__(
        self,
        source: EnvSource,
        env: EnvInfo,
        sides: Sequence[Side],
        copies: int,
        device: str,
        deterministic: bool,
    ) -> None:
        self.source, self.env, self.side = source, env, sides[0]
        self._sides, self._device, self.deterministic = sides, device, deterministic
        self._copies = source.fixed_copies or copies
        self._seats = {role: (x, seat) for x in sides for seat, role in enumerate(x.roles)}
        self.longest: float = math.inf
        """Episodes are cut at this many steps."""
        self.metadata: Mapping[str, Any] = {}
        """The env's, once one has been made."""

    def games(self, others: Mapping[int, EnvSource]) -> AbstractContextManager[Games]:
        """Make the envs. Some copies may have `others` as their sources, and so a batched env."""

        def make(copy: int) -> Solo | Team:
            env: Any = others.get(copy, self.source).make_copy(copy)
            self.metadata = getattr(env, "metadata", None) or {}
            if self.env.cast is None:
                return Solo(env, copy, self.env)
            return Team(env.env, copy, self.env.cast, self.side.roles, self.source.config.horizon)

        if not self.source.config.is_batched:
            return closing(Copies(make, self._device))
        source = next(iter(others.values()), self.source)
        envs = source.make_batched(self._copies)
        self.metadata = envs.metadata
        envs = OnHost(envs, self.env) if source.config.vectorize == "tensor" else envs
        return closing(Lockstep(envs, self.env, self._device))

    def waves(self, seeds: Sequence[int]) -> list[list[int]]:
        """Return the groups of episodes that are played side by side."""
        return [wave.tolist() for wave in np.array_split(seeds, -(-len(seeds) // self._copies))]

    def play(
        self, games: Games, seeds: Sequence[int], disturbance: Disturbance | None = None
    ) -> list[Episode]:
        return [x for wave in self.waves(seeds) for x in self.play_wave(games, wave, disturbance)]

    def record(self, games: Games, seeds: Sequence[int], usual_length: float) -> Steps:
        """Play undisturbed, and keep the inspected side's decisions."""
        side, episodes, noted = self.side, list[Episode](), list[_Decisions]()

        def note(places: np.ndarray, frames: Frames, actions: np.ndarray) -> None:
            places[0] += len(episodes)
            kept = is_kept(side.inputs, places[3], usual_length)
            traces = side.inputs.traces(frames)
            noted.append(_Decisions(places, traces, actions, kept, rows_of(frames, kept)))

        for wave in self.waves(seeds):
            episodes += self.play_wave(games, wave, note=note)
        if not noted:
            raise TrainingError(f"The policy made no decision in {len(seeds)} episodes.")
        places = np.concatenate([each.places for each in noted], 1)
        traces, actions, kept = (np.concatenate([x[field] for x in noted]) for field in (1, 2, 3))
        order = np.lexsort(places[2::-1])
        episode, seat, time, age = places[:, order]
        frames = concatenated([each.frames for each in noted])
        frames = rows_of(frames, (kept.cumsum() - 1)[order[kept[order]]])
        rows = np.flatnonzero(kept[order])
        return Steps(
            episodes, episode, seat, time, age, traces[order], actions[order], rows, frames
        )

    def play_wave(
        self,
        games: Games,
        seeds: Sequence[int],
        disturbance: Disturbance | None = None,
        note: Callable[[np.ndarray, Frames, np.ndarray], None] | None = None,
        watch: Watcher | None = None,
    ) -> list[Episode]:
        """Play an episode for each seed. All that is random in it follows from the seeds."""
        rng, seats = generator(seeds[0], Stream.ACTIONS), len(self.side.roles)
        unseeded = {side: int(rng.integers(2**31)) for side in self._sides}
        for side in self._sides:
            side.policy.reserve(self._copies * len(side.roles))
        ages, latest = np.zeros(self._copies * seats, int), Frames()
        episodes, time = games.start(seeds), 0
        while time < self.longest and any(episode.ending is None for episode in episodes):
            if watch is not None:
                watch(games, episodes)
            chosen: dict[tuple[int, Any], Any] = {}
            for side, (rows, turns) in self._by_side(games.turns()).items():
                shown = frames = side.frames(turns)
                is_first = np.array([turn.is_first for turn in turns])
                side.policy.reset(rows[is_first])
                if side is self.side and disturbance is not None:
                    before = _exchanged(latest, len(ages), rows, is_first, frames)
                    shown = disturbance.apply(frames, before, rng)
                seed = unseeded.pop(side, None)
                actions = side.act(shown, rows=rows, seed=seed, deterministic=self.deterministic)
                if side is self.side and note is not None:
                    ages[rows] = np.where(is_first, 0, ages[rows] + 1)
                    places = np.array([*divmod(rows, seats), np.full(len(rows), time), ages[rows]])
                    live = [x.copy < len(seeds) and not episodes[x.copy].ending for x in turns]
                    note(places[:, live], rows_of(frames, live), side.actions.table(actions)[live])
                each = side.env.actions.each(actions)
                chosen |= zip([turn[:2] for turn in turns], each, strict=True)
            games.step(chosen)
            time += 1
        for episode in episodes:
            episode.ending = episode.ending or CUT
            if not math.isfinite(episode.total):
                raise TrainingError("The env gave a reward that is not a finite number.")
        return episodes

    def _by_side(self, turns: list[Turn]) -> dict[Side, tuple[np.ndarray, list[Turn]]]:
        """Return each side's turns in ascending order of its policy's rows, with those rows."""
        if self.env.cast is None:
            return {self.side: (np.array([turn.copy for turn in turns]), turns)}
        by_row: dict[Side, dict[int, Turn]] = {}
        for turn in turns:
            side, seat = self._seats[turn.role]
            by_row.setdefault(side, {})[turn.copy * len(side.roles) + seat] = turn
        return {
            side: (np.array(sorted(own)), [own[row] for row in sorted(own)])
            for side, own in by_row.items()
        }


def _exchanged(
    latest: Frames, count: int, rows: np.ndarray, is_first: np.ndarray, frames: Frames
) -> Frames:
    """Put frames into `latest`, and return those before them. A first one stands in for itself."""
    before = {}
    for leaf, values in frames.items():
        if leaf not in latest:
            latest[leaf] = np.zeros((count, *values.shape[1:]), values.dtype)
        elif not np.can_cast(values.dtype, latest[leaf].dtype):  # an env may start from integers
            latest[leaf] = latest[leaf].astype(np.result_type(values, latest[leaf]))
        before[leaf] = latest[leaf][rows]
        before[leaf][is_first] = values[is_first]
        latest[leaf][rows] = values
    return before
