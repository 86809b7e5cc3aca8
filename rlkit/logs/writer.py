"""Writes steps in the form that `data.path` reads."""

import re
import secrets
import string
import threading
from collections.abc import Callable, Hashable
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlkit.atomic import DiskError
from rlkit.data.batch import Batch
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.labels import to_indices
from rlkit.envs.spaces.observations import ALL_LEGAL
from rlkit.errors import ConfigError
from rlkit.logs.record_episodes import OpenEpisode, RecordEpisodes
from rlkit.messages import counted, logger

_SECONDS_BETWEEN_WRITES, _MOST_UNWRITTEN_BYTES = 1.0, 2**27
_LETTERS_IN_AN_ID = 9
RECORDED_ID = re.compile(rf"[a-z]{{{_LETTERS_IN_AN_ID}}}-\d+")
_LARGEST = float(np.finfo(np.float32).max)


def check_recordable(env: EnvInfo, key: str = "data.record") -> None:
    if env.team or env.observations.is_ragged:
        other = "several agents" if env.team else "observations of varying size or an action chain"
        raise ConfigError(f"{key} does not work with {other}. Remove it.")


def require_new(path: str | Path) -> None:
    if Path(path).exists():
        raise ConfigError(f"data.record={path} exists already. Remove it, or choose another name.")


def new_prefix() -> str:
    """Return a start for episodes' ids, which keeps them apart from any other recording's."""
    return "".join(secrets.choice(string.ascii_lowercase) for _ in range(_LETTERS_IN_AN_ID)) + "-"


class LogWriter:
    """Writes episodes to a CSV file or a Parquet folder, in the form that `data.path` reads.

    Get one from `Policy.record`, and close it. A thread puts each step on disk within about 2 s. An
    episode that was not terminated has one more row, with its final observation.
    """

    def __init__(
        self,
        path: str | Path,
        env: EnvInfo,
        propensities: str = "sampled",
        encode: Callable[[Any, Any], np.ndarray] | None = None,
        prefix: str | None = None,
    ) -> None:
        """`propensities` is `sampled`, `none`, or `certain` for a policy that draws nothing.

        `encode` makes a row of an observation and its mask, or refuses them. Steps are added to any
        recording that is at the path.
        """
        from rlkit.logs.record_columns import RecordColumns  # these import pyarrow
        from rlkit.logs.record_files import CsvRecord, ParquetRecord

        self._env, self._prefix = env, prefix or new_prefix()
        self._encode = encode or env.observations.encode
        self._is_certain = propensities == "certain"
        has_propensities = propensities == "sampled" or (
            self._is_certain and not env.actions.continuous
        )
        is_csv = (path := Path(path).absolute()).suffix.lower() == ".csv"
        self._columns = RecordColumns(env, self._prefix, has_propensities, is_csv)
        kind = CsvRecord if is_csv else ParquetRecord
        self._files = kind(path, self._columns.names, self._prefix)
        self._episodes, self._written_rows = RecordEpisodes(), 0
        self._failure: DiskError | None = None
        self._closed = threading.Event()
        self._adding, self._writing = threading.RLock(), threading.RLock()
        self._has_a_thread = False

    def add(
        self,
        episode: Hashable,
        observation: Any,
        action: Any,
        reward: float,
        *,
        propensity: float = 1.0,
        action_mask: Any = None,
    ) -> None:
        """Add the step in which this action was taken on this observation, and earned `reward`."""
        action = to_indices(action, self._env.options.labels, "action")
        outcomes = self._columns.outcomes(action, [reward], [1 if self._is_certain else propensity])
        if not ((np.abs(outcomes) <= _LARGEST).all() and outcomes[0, -1] > 0):
            raise ValueError(
                f"A log takes finite numbers, and propensities above 0. The action is {action}, "
                f"the reward {reward}, and the propensity {propensity}."
            )
        obs = self._encoded(observation, action_mask)[None]
        self._require_room()
        with self._adding:
            self._episodes.add(episode, obs, outcomes)
            self._write_soon()

    def end(
        self,
        episode: Hashable,
        observation: Any = None,
        *,
        terminated: bool,
        action_mask: Any = None,
    ) -> None:
        """End an episode. One that is not `terminated` needs its final observation."""
        with self._adding:
            if (own := self._episodes.open.get(episode)) is None or own.latest is None:
                return
            # A last step that is on disk already is marked as terminated by a row after it.
            if not terminated or not (own.is_held or observation is None):
                own.next_obs = self._encoded(observation, action_mask)
            else:
                own.next_obs = own.latest.obs[-1]
            self._episodes.finish(episode, terminated)
            self._write_soon()

    def add_batch(self, batch: Batch) -> None:
        """Add the steps that a sampler has collected. Each lane is in an episode of its own."""
        if self._failure is not None:  # a run that went on would have to do its work again
            self.flush()
        self._require_room()
        reached, obs = dict(zip(*batch.bootstrap_rows(), strict=True)), batch["obs"].copy()
        is_drawn = "propensity" in batch and not self._is_certain
        propensity = batch["propensity"] if is_drawn else np.ones(batch.size)
        actions = self._env.actions.decode(batch["action"])
        outcomes = self._columns.outcomes(actions, batch["reward"], propensity)
        ages, terminated = batch["age"], batch["terminated"]
        ends, episodes = sorted({*reached, *np.flatnonzero(terminated)}), self._episodes
        with self._adding:
            for start, stop in pairwise([0, *(int(end) + 1 for end in ends)]):
                lane, last = int(batch.lanes[start]), stop - 1
                if lane in episodes.open and episodes.open[lane].next_age != ages[start]:
                    episodes.finish(lane, False)  # its env was lost, or a step was left out
                own = episodes.add(lane, obs[start:stop], outcomes[start:stop])
                own.next_age, own.next_obs = ages[last] + 1, reached.get(last)
                if batch.episode_ends[last]:
                    episodes.finish(lane, bool(terminated[last]))
            episodes.release()
            self._write_soon()

    def flush(self) -> None:
        """Put every step so far on disk. If that fails, they are kept for another try."""
        self._write(only_overdue=False)

    def close(self) -> None:
        """Write everything. Episodes that are still open count as truncated."""
        self._closed.set()
        with self._adding:
            self._episodes.finish_all()
        with self._writing, closing(self._files):
            try:
                self.flush()
            except DiskError:
                self._files.waiting = []  # it no longer has the lock, so they cannot be tried again
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _encoded(self, observation: Any, mask: Any) -> np.ndarray:
        row = self._encode(observation, ALL_LEGAL if mask is None else mask)
        return np.array(row, self._env.observations.dtype)  # a copy, since the caller may reuse it

    def _require_room(self) -> None:
        """Write in this thread if much is waiting, which raises any error that holds it up."""
        if self._closed.is_set():
            raise ValueError(f"The log {self._files.path} has been closed.")
        row_bytes = self._env.observations.nbytes + 8 * self._env.actions.width + 64
        if (self._episodes.rows - self._written_rows) * row_bytes > _MOST_UNWRITTEN_BYTES:
            self.flush()

    def _write_soon(self) -> None:
        if not (self._has_a_thread or self._closed.is_set()):
            self._has_a_thread = True
            # No daemon, so that a program which forgets to close it still leaves its steps.
            threading.Thread(target=self._keep_writing, name="rlkit log", daemon=False).start()

    def _keep_writing(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_WRITES):
            is_known = self._failure is not None
            try:
                self._write(only_overdue=True)
            except DiskError as error:
                if not is_known:
                    logger.warning(
                        f"cannot write {self._files.path}: {error.reason}. Steps wait in memory."
                    )
                if threading.main_thread().is_alive():
                    continue
                return
            with self._adding:
                if not self._episodes.has_unwritten_rows:
                    self._has_a_thread = False
                    return

    def _write(self, only_overdue: bool) -> None:
        with self._writing:
            with self._adding:
                self._episodes.release(only_overdue)
                pieces, rows = self._episodes.ready[:], self._episodes.rows
            if count := len(pieces):
                self._files.waiting += [self._columns.table(pieces)]
                del self._episodes.ready[:count]
            try:
                self._files.write()
            except DiskError as error:
                self._failure = error
                raise
            self._failure, self._written_rows = None, rows


class ResumableWriter(LogWriter):
    """The writer of a training run, whose checkpoints say how far it had got."""

    def state_dict(self) -> dict[str, Any]:
        """Return what a run's checkpoint keeps. `flush` has to come before that is written."""
        with self._adding:
            return {"prefix": self._prefix} | self._episodes.state_dict()

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """Remove the rows that came after this state, and end the episodes that it had open."""
        if state is None or state["prefix"] != self._prefix:  # the recording began after it
            state = {"rows": 0, "episodes": 0, "open": []}
        rows = self._written_rows = self._files.rewind(state["rows"], state["episodes"])
        self._episodes = RecordEpisodes(rows, state["episodes"])
        if rows == state["rows"]:
            self._episodes.open = {own[0]: OpenEpisode(*own) for own in state["open"]}
            self._episodes.finish_all()
        else:
            logger.info(
                f"{self._files.path} has {counted(rows, 'row')} of the {state['rows']} that the "
                "run has recorded. The next steps are added to it."
            )
