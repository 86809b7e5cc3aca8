"""Writes steps in the form that `data.path` reads."""

import math
import time
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlkit.atomic import write_atomically, writing
from rlkit.data.batch import Batch
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.labels import to_indices
from rlkit.envs.spaces.nested import at, leaves
from rlkit.envs.spaces.observations import ALL_LEGAL, MASK_KEY
from rlkit.errors import ConfigError

_ROWS_IN_A_WRITE, _SECONDS_BETWEEN_WRITES = 100_000, 30
_GOES_ON, _TERMINATED, _TRUNCATED, _FINAL_OBS = range(4)
_STARTS_OF_A_FORMULA = "=", "+", "-", "@"


def check_recordable(path: str, env: EnvInfo, may_exist: bool = False) -> None:
    if env.team or env.observations.tail is not None:
        other = "several agents" if env.team else "observations of varying size or an action chain"
        raise ConfigError(f"data.record does not work with {other}. Remove it.")
    if Path(path).exists() and not may_exist:
        raise ConfigError(f"data.record={path} exists already. Remove it, or choose another name.")


@dataclass
class _OpenEpisode:
    pieces: list[tuple[np.ndarray, ...]] = field(default_factory=list)
    """Each has the observations, actions, rewards and propensities of some steps."""
    next_age: int = 0
    next_obs: Any = None


class LogWriter:
    """Writes episodes to a CSV file or a Parquet folder, in the form that `data.path` reads.

    Get one from `Policy.record`, and close it. An episode that was not terminated has one more row,
    with its final observation.
    """

    def __init__(
        self,
        path: str | Path,
        env: EnvInfo,
        propensities: str = "sampled",
        optional_keys: Collection[str] = (),
    ) -> None:
        """`propensities` is `sampled`, `none`, or `certain` for a policy that draws nothing.

        An observation may lack the `optional_keys`, which are then written as zeros.
        """
        self._optional_keys = optional_keys
        self._path, self._env = Path(path).resolve(), env
        self._is_certain = propensities == "certain"
        self._has_propensities = propensities == "sampled" or (
            self._is_certain and not env.actions.continuous
        )
        self._open: dict[Hashable, _OpenEpisode] = {}
        self._finished: list[tuple[_OpenEpisode, bool]] = []
        self._rows = self._episodes = 0
        self._written_at = time.monotonic()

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
        step = self._encoded(observation, action_mask)[None], self._env.actions.encode(action)
        self._append(episode, (*step, np.array([reward]), np.array([propensity])))

    def end(
        self,
        episode: Hashable,
        observation: Any = None,
        *,
        terminated: bool,
        action_mask: Any = None,
    ) -> None:
        """End an episode. One that is not `terminated` needs its final observation."""
        if episode in self._open and not terminated:
            self._open[episode].next_obs = self._encoded(observation, action_mask)
        self._finish(episode, terminated)

    def add_batch(self, batch: Batch) -> None:
        """Add the steps that a sampler has collected. Each lane is in an episode of its own."""
        reached = dict(zip(*batch.bootstrap_rows(), strict=True))
        propensity = batch["reward"] if "propensity" not in batch else batch["propensity"]
        ends = sorted({*reached, *np.flatnonzero(batch["terminated"])})
        for start, stop in pairwise([0, *(end + 1 for end in ends)]):
            lane, rows = int(batch.lanes[start]), slice(start, stop)
            if lane in self._open and self._open[lane].next_age != batch["age"][start]:
                self._finish(lane, terminated=False)  # its env was lost, or a step was left out
            columns = batch["obs"], batch["action"], batch["reward"], propensity
            episode = self._append(lane, tuple(column[rows].copy() for column in columns))
            episode.next_age, episode.next_obs = batch["age"][stop - 1] + 1, reached.get(stop - 1)
            if batch.episode_ends[stop - 1]:
                self._finish(lane, bool(batch["terminated"][stop - 1]))

    def close(self) -> None:
        """Write everything. Episodes that are still open count as truncated."""
        for episode in list(self._open):
            self._finish(episode, terminated=False)
        self._write()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _encoded(self, observation: Any, mask: Any) -> np.ndarray:
        observation = to_indices(observation, self._env.options.labels, "obs")
        codec = self._env.observations
        if self._optional_keys:
            observation = codec.with_blanks(observation, self._optional_keys, ())
        return np.array(codec.encode(observation, ALL_LEGAL if mask is None else mask), codec.dtype)

    def _append(self, key: Hashable, piece: tuple[np.ndarray, ...]) -> _OpenEpisode:
        episode = self._open.setdefault(key, _OpenEpisode())
        episode.pieces.append(piece)
        return episode

    def _finish(self, key: Hashable, terminated: bool) -> None:
        if (episode := self._open.pop(key, None)) is not None:
            self._finished.append((episode, terminated))
            self._rows += sum(len(piece[0]) for piece in episode.pieces)
        is_due = time.monotonic() > self._written_at + _SECONDS_BETWEEN_WRITES
        if is_due or self._rows >= _ROWS_IN_A_WRITE:
            self._write()

    def _write(self) -> None:
        import pandas as pd

        if not self._finished:
            return
        frame, path = pd.DataFrame(self._columns()), self._path
        with writing(path):
            if path.suffix.lower() == ".csv":
                path.parent.mkdir(parents=True, exist_ok=True)
                frame.to_csv(path, mode="a", header=not path.exists(), index=False)
            else:
                path.mkdir(parents=True, exist_ok=True)
                number = len(list(path.glob("part_*.parquet")))
                write_atomically(path / f"part_{number:06}.parquet", frame.to_parquet(index=False))
        self._episodes += len(self._finished)
        self._finished, self._rows, self._written_at = [], 0, time.monotonic()

    def _columns(self) -> dict[str, Any]:
        import pandas as pd

        pieces, numbers, ends = list[Any](), list[int](), list[int]()
        for number, (episode, terminated) in enumerate(self._finished, self._episodes):
            own, steps = list(episode.pieces), sum(len(piece[0]) for piece in episode.pieces)
            marks = [_GOES_ON] * (steps - 1) + [_TERMINATED if terminated else _TRUNCATED]
            if not terminated and episode.next_obs is not None:
                own.append((episode.next_obs[None], *(column[:1] for column in own[-1][1:])))
                marks.append(_FINAL_OBS)
            pieces += own
            ends += marks
            numbers += [number] * len(marks)
        obs, action, reward, propensity = map(np.concatenate, zip(*pieces, strict=True))
        end, codec, actions = np.array(ends), self._env.observations, self._env.actions
        columns: dict[str, Any] = {"episode": numbers}
        for path, part in leaves(codec.tree):
            columns |= self._named("obs", path, codec.values_of(obs, part))
        if codec.mask_size:
            columns |= self._named(MASK_KEY, (), codec.float_region(obs)[:, : codec.mask_size] != 0)
        decoded, of_steps = actions.decode(action), dict[str, Any]()
        for path, _ in actions.leaves:
            of_steps |= self._named("action", path, at(decoded, path))
        of_steps["reward"] = reward
        if self._has_propensities:
            of_steps["propensity"] = np.ones(len(end)) if self._is_certain else propensity
        for name, values in of_steps.items():
            columns[name] = pd.Series(pd.array(values)).mask(end == _FINAL_OBS)
        flags = {"terminated": end == _TERMINATED, "truncated": end == _TRUNCATED}
        return columns | {name: flag.astype(np.int8) for name, flag in flags.items()}

    def _named(self, root: str, path: tuple[Any, ...], values: np.ndarray) -> dict[str, Any]:
        name = ".".join([root, *map(str, path)])
        if labels := self._env.options.labels.get(name):
            if self._path.suffix.lower() == ".csv":
                labels = [_as_text(x) if isinstance(x, str) else x for x in labels]
            return {name: np.array(labels, object)[values]}
        values = values.astype("i1") if values.dtype == bool else values
        flat = values.reshape(len(values), math.prod(values.shape[1:]))
        return (
            {name: values} if values.ndim == 1 else {f"{name}_{i}": x for i, x in enumerate(flat.T)}
        )


def _as_text(label: str) -> str:
    """Put a space before text that a spreadsheet would run as a formula. Reading strips it."""
    return f" {label}" if label.startswith(_STARTS_OF_A_FORMULA) else label
