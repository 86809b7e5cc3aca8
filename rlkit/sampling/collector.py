"""The collector, which writes one policy's steps to its tape."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

import numpy as np

from rlkit.data.batch import Batch
from rlkit.data.tape import Column, among
from rlkit.data.views import View
from rlkit.envs.info import PolicySpec
from rlkit.envs.vector.base import StepResult
from rlkit.sampling import checks
from rlkit.sampling.acting import ActingLanes
from rlkit.sampling.actors import Actor
from rlkit.sampling.episodes import Episode, Episodes
from rlkit.sampling.noise import NoiseTable


class Collector(ActingLanes):
    """One policy's lanes, with their episodes and the batch that they are adding to."""

    def __init__(
        self,
        spec: PolicySpec,
        copies: int,
        actor: Actor,
        on_episode_end: Callable[[Episode], None] | None,
        views: Mapping[str, View] = MappingProxyType({}),
        bootstraps: bool = False,
    ) -> None:
        """Its batches offer these `views`, and with `bootstraps` the critic's `next_value`."""
        columns = {"env_step": Column((), np.int64)} if spec.agents else {}
        columns |= dict.fromkeys(spec.env.info_columns, Column((), np.float32))
        super().__init__(actor, copies * spec.seats, views.values(), columns)
        self.spec, self.views, self.bootstraps = spec, views, bootstraps
        self.episodes = Episodes(len(self.lanes), on_episode_end, spec.env, spec.agents)
        self.start = self.tape.cursor.copy()
        self.held = np.zeros_like(self.start)
        """How many of each lane's latest rows the last batch has left for the next."""
        self.broken_off = 0

    @property
    def taken(self) -> np.ndarray:
        """Each lane's steps since the batch was opened."""
        return self.tape.cursor - self.start

    def open_batch(self) -> None:
        tape = self.tape
        self.start, self.broken_off = tape.cursor - self.held, 0
        for lane, row in [at for at in tape.final_obs if at[1] < self.start[at[0]]]:
            del tape.final_obs[lane, row]
        self.noise_table = NoiseTable(len(self.lanes))
        self.actor.refresh()

    def reserve(self, steps: int) -> None:
        """Make room for each lane to take this many steps in the batch."""
        if self.tape.capacity <= self.history + steps:
            self.tape.grow(self.history + steps + 1)
            self._shown = self.tape.slots_at_cursors()

    def observe(self, obs: np.ndarray) -> None:
        obs = self._codec.trimmed(obs)
        checks.check_observations(self.lanes, obs, self._codec)
        self.show(obs, self.episodes.age)

    def record(
        self, lanes: np.ndarray, result: StepResult, obs: np.ndarray, **more: np.ndarray
    ) -> None:
        """Complete the rows that these lanes acted in. `obs` is what every lane now sees."""
        tape, obs = self.tape, self._codec.trimmed(obs)
        checks.check_rewards(lanes, result.reward)
        checks.check_observations(self.lanes, obs, self._codec)
        for lane, final in result.final_obs.items():
            checks.check_observations(np.array([lane]), final[None], self._codec)
            self._codec.open_dead_ends(final[None])
            tape.keep_final_obs(lane, tape.cursor[lane], self._codec.trimmed(final))
        more.update(reward=result.reward, terminated=result.terminated, truncated=result.truncated)
        if result.reported is not None:
            more.update(zip(self.spec.env.info_columns, result.reported.T, strict=True))
        tape.write(self._shown_for(lanes), more)
        tape.cursor[among(lanes, tape.lanes)] += 1
        self.episodes.record(lanes, result)
        self.show(obs, self.episodes.age)

    def amend(self, lanes: np.ndarray, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Add to these lanes' last rows what came of them while others acted."""
        checks.check_rewards(lanes, reward)
        self.episodes.amend(lanes, reward, terminated)
        tape, is_open = self.tape, self.taken[lanes] > 0
        lanes, reward, terminated = lanes[is_open], reward[is_open], terminated[is_open]
        slots = tape.slots(lanes, tape.cursor[lanes] - 1)
        tape.columns["reward"][slots] += reward
        tape.write(slots[terminated], {"terminated": np.True_, "truncated": np.False_})
        for lane in lanes[terminated].tolist():
            tape.final_obs.pop((lane, tape.cursor[lane] - 1), None)

    def break_off(self, lanes: np.ndarray) -> None:
        """End the episodes of lost envs unscored. Their steps bootstrap from where they got to."""
        tape = self.tape
        cut = lanes[(self.episodes.age[lanes] > 0) & (self.taken[lanes] > 0)]
        rows = tape.cursor[cut]
        tape.columns["truncated"][tape.slots(cut, rows - 1)] = True
        reached = tape.columns["obs"][tape.slots(cut, rows)]
        tape.final_obs.update(zip(zip(cut, rows - 1, strict=True), reached, strict=True))
        self.broken_off += len(cut)
        self.episodes.restart(lanes)

    def batch(self, counts: np.ndarray, fragment_length: int | None) -> Batch:
        batch = Batch(self.tape, self.start, counts, fragment_length, self.views)
        if self.bootstraps:
            batch["next_value"] = batch.next_values(
                batch["value"],
                self.actor.views,
                lambda x: self.actor.act(x, explore=False)["value"],
            )
        return batch
