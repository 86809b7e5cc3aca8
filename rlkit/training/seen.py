"""What a checkpoint keeps of the observations that a policy was trained on."""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any
from weakref import proxy

import numpy as np
from torch import Tensor

from rlkit.checkpoints.storable import Deferred, from_storable, to_storable
from rlkit.data.batch import Batch
from rlkit.data.replay import ReplayBuffer
from rlkit.data.tape import IS_STEP
from rlkit.inference.coverage import FEWEST_ROWS, MOST_FEATURES, Coverage, observed_features
from rlkit.learning.learner import Learner
from rlkit.logs.summary import held_out_by

_MOST_ROWS, _MOST_NUMBERS, _TIMES_MORE_OF_LOGS, _READS_OF_A_DEVICE = 4096, 2**19, 4, 32
_MOST_EARLIER = 4


class Seen:
    """The `Coverage` of logs, and of a sample of an env's observations that stays in memory.

    Checkpoints get passed around, and observations may be about people, so they hold no row. A
    resumed run therefore starts a new sample, and keeps the coverage of the earlier ones beside it.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner = proxy(learner)  # so that a closed run's buffer and logs are freed
        self._config, codec = learner.policy.config, learner.model.filter.codec
        self._has_replay = hasattr(learner, "buffer")
        self._features = observed_features(codec, learner.model.privileged)
        self._is_kept = not codec.is_ragged and 0 < len(self._features) <= MOST_FEATURES
        self._size = min(_MOST_ROWS, _MOST_NUMBERS // max(1, len(self._features)))
        self._rows, self._count = np.zeros((0, len(self._features)), codec.float_dtype), 0
        self._earlier: list[dict[str, Any]] = []
        """For earlier stretches of the run, the `coverage` and the steps `until` their end."""

    def add(self, batch: Batch | None) -> None:
        """Keep an even sample of all batches. A replay buffer is looked at only when saving."""
        if batch is None or self._has_replay or not self._is_kept:
            return
        before, self._count = self._count, self._count + batch.size
        if first := min(batch.size, self._size - len(self._rows)):
            self._rows = np.concatenate([self._rows, self._observed(batch["obs"][:first])])
        if due := self._replacements(self._count) - self._replacements(before):
            rng = np.random.default_rng(self._count)
            chosen = first + rng.choice(batch.size - first, due, replace=False)
            self._rows[rng.integers(self._size, size=due)] = self._observed(batch["obs"][chosen])

    def snapshot(self) -> Deferred:
        """Fitting a coverage can take longer than an iteration, so that is left until later."""
        rows, logs = self._rows.copy(), None
        if self._is_kept and self._has_replay and not self._config.data.is_only_source:
            rows = self._from_replay(self._learner.buffer)
        if self._is_kept and self._learner.logs is not None:
            logs = self._of_logs
        return Deferred(partial(_state_dict, logs, self._earlier, rows, self._count))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        earlier = [] if self._has_replay else from_storable(state.get("env", []))
        if len(earlier) > _MOST_EARLIER:  # the first, the last and an even spread of them remain
            ends = np.array([stretch["until"] for stretch in earlier])
            del earlier[1 + int(np.argmin(ends[2:] - ends[:-2]))]
        self._earlier = earlier

    def _replacements(self, count: int) -> int:
        """Return how many rows reservoir sampling is expected to have replaced by then."""
        return int(self._size * math.log(max(1, count / self._size)))

    def _observed(self, obs: Any) -> np.ndarray:
        if not len(obs):
            return self._rows[:0]
        obs_filter = self._learner.model.filter
        if isinstance(obs, Tensor):
            return obs_filter.unscaled(obs).cpu().numpy()[:, self._features]
        return obs_filter.codec.flatten(obs)[:, self._features]

    def _from_replay(self, buffer: ReplayBuffer) -> np.ndarray:
        tape = buffer.tape
        used = min(tape.capacity, int(tape.cursor.max())) * tape.lanes
        if buffer.store is None:
            slots = _some_of(used, self._size)
            obs = tape.columns["obs"][slots]
        else:  # each read waits for the device
            length = self._size // _READS_OF_A_DEVICE
            starts = length * _some_of(used // length, _READS_OF_A_DEVICE)
            slots = (starts[:, None] + np.arange(length)).ravel()
            runs = [buffer.store.read(start, start + length) for start in starts]
            obs = np.concatenate(runs or [buffer.store.read(0, 0)])
        return self._observed(obs[tape.columns[IS_STEP][slots]])

    @cached_property
    def _of_logs(self) -> Coverage:
        logs = self._learner.logs
        steps = logs.steps_of(~held_out_by(self._config, logs))
        some = steps[_some_of(len(steps), _TIMES_MORE_OF_LOGS * self._size)]
        return Coverage.of_rows(self._observed(logs.obs[some]))


def _state_dict(
    logs: Coverage | None, earlier: list[dict[str, Any]], rows: np.ndarray, count: int
) -> dict[str, Any]:
    state: dict[str, Any] = {} if logs is None else {"logs": logs._asdict()}
    rows = rows[np.isfinite(rows).all(1)]  # a run that is stopped for such a row still saves
    stretches = list(earlier)
    if len(rows) >= FEWEST_ROWS:  # the ranges of a few would be as good as the rows
        until = count + (earlier[-1]["until"] if earlier else 0)
        stretches.append({"coverage": Coverage.of_rows(rows)._asdict(), "until": until})
    return to_storable(state | ({"env": stretches} if stretches else {}), "The run")


def _some_of(count: int, most: int) -> np.ndarray:
    """Return ascending indices. A fixed stride could fall in step with the episodes' length."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
