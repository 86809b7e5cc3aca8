"""The collector of self-play's opponents, where each env copy has drawn its own."""

from collections.abc import Sequence

import numpy as np

from rlkit.config.schema import SelfPlay
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.sampling.actors import Actor, Columns
from rlkit.sampling.collector import Collector
from rlkit.sampling.pool import CURRENT, Pool


class Opponents(Collector):
    """The collector of self-play's opponents.

    Its `actor` is the learner's own. All the lanes that one opponent plays act in one call.
    """

    def __init__(self, spec: PolicySpec, copies: int, actor: Actor, config: SelfPlay) -> None:
        super().__init__(spec, copies, actor, None)
        self.pool = Pool(config)
        self.results: list[tuple[int, float]] = []
        """The opponent and the learner's score, of the games that the pool has yet to hear of."""
        self.drawn = np.full(copies, CURRENT)
        self._actors = {CURRENT: actor}

    @property
    def acts_on_fixed_buffers(self) -> bool:
        return False

    def draw(self, copies: np.ndarray) -> None:
        """Draw opponents for these copies, which are starting a game."""
        if len(copies):
            members, odds = self.pool.odds()
            self.drawn[copies] = self.actor.rng.choice(members, len(copies), p=odds)
            for member in set(self.drawn[copies].tolist()) - self._actors.keys():
                self._actors[member] = self._revive(member)

    def open_batch(self) -> None:
        super().open_batch()
        needed = {CURRENT, *self.pool.snapshots, *self.drawn.tolist()}
        self._actors = {member: a for member, a in self._actors.items() if member in needed}
        self._actors[CURRENT] = self.actor

    def close_batch(self, steps: int) -> None:
        """Update the pool, which changes only here.

        The sampling weights have trained on `steps` steps.
        """
        results, self.results = self.results, []
        self.pool.note(results)
        self.pool.offer(self.actor.model, steps)

    def _decide(self, lanes: np.ndarray, inputs: Columns, explore: bool) -> Columns:
        drawn, row = self.drawn[lanes // self.spec.seats], Columns()
        for member in np.unique(drawn).tolist():
            own = (drawn == member).nonzero()[0]
            part = self._actors[member].act({n: x[own] for n, x in inputs.items()}, explore)
            part = {name: self.tape.fitted(name, column) for name, column in part.items()}
            row = {name: self.tape.fitted(name, column) for name, column in row.items()}
            row = row or {n: np.empty((len(lanes), *x.shape[1:]), x.dtype) for n, x in part.items()}
            for name, column in part.items():
                row[name][own] = column
        return row

    def _revive(self, member: int) -> Actor:
        model = self.actor.model.copy()
        model.load_state_dict(self.pool.snapshots[member].weights)
        return self.actor.on(model)


def with_opponents(
    env: EnvInfo, league: SelfPlay, collectors: Sequence[Collector]
) -> list[Collector]:
    """Return the policies' collectors, and after them self-play's if there is any."""
    if not (env.cast and (rival := env.cast.rival)):
        return list(collectors)
    (learner,) = collectors
    return [learner, Opponents(rival, len(learner.lanes), learner.actor, league)]


def opponents_among(collectors: Sequence[Collector]) -> Opponents | None:
    return next((each for each in collectors if isinstance(each, Opponents)), None)
