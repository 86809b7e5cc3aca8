"""A policy's action for each of a table's rows, and whether it was trained on their like."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import at, is_under, leaf_name, leaves, map_leaves
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.errors import ConfigError
from rlkit.inference.coverage import APART, HIGH, LOW, Coverage, judge, observed_features
from rlkit.inference.named import NamedReader
from rlkit.inference.policy import Policy
from rlkit.logs.names import plain_name
from rlkit.logs.new_rows import Needs, NewRows
from rlkit.logs.record_columns import column_names
from rlkit.logs.tables import Table
from rlkit.logs.unstated import as_typed
from rlkit.models.feature_names import FeatureNames
from rlkit.models.network import PolicyNetwork

_MOST_ROWS, _MOST_NUMBERS = 4096, 2**22
_FINDINGS = {LOW: "is unusually low", HIGH: "is unusually high", APART: "is unusual for such a row"}


class Predictor:
    """Says what a policy needs of a table, and acts on what was read from one."""

    def __init__(self, model: PolicyNetwork, env: EnvInfo) -> None:
        _require_tabular(model, env)
        self._model, self._env, self._codec = model, env, env.observations
        self._parts = [x for x in leaves(self._codec.tree) if not is_under(x[0], model.privileged)]
        self.features = observed_features(self._codec, model.privileged)
        self._rows_at_once = max(1, min(_MOST_ROWS, _MOST_NUMBERS // self._codec.features))

    def needs(self, trained_on: Sequence[str], asked: Sequence[str]) -> Needs:
        """The columns are those `asked` for, or else those of the logs that it was `trained_on`."""
        space, tree = self._env.observation_space, self._codec.tree
        if isinstance(space, spaces.Dict):
            space = spaces.Dict({x: space[x] for x in tree if x not in self._model.privileged})
        return Needs(
            self._env,
            space,
            lambda table: self._columns_in(table, trained_on, asked),
            remembers=bool(self._model.acting_views),
            reads_rewards=bool(self._model.outcomes_read),
        )

    def actions(self, new: NewRows, names: Sequence[str], seed: int | None) -> dict[str, pa.Array]:
        """Return columns with the `names` of the logs' actions. With a `seed` they are sampled."""
        labels, columns = self._env.options.labels, list[pa.Array]()
        values: Any = np.zeros((int(new.table.sizes.sum()), self._env.actions.width))
        values[new.rows] = self._act(new, seed)
        is_blank = np.ones(len(values), bool)
        is_blank[new.rows] = False
        for path, part in self._env.actions.leaves:
            dtype = np.float32 if part.space.dtype == np.float16 else part.space.dtype
            for _ in range(math.prod(part.space.shape)):
                column = pa.array(values[:, len(columns)].astype(dtype), mask=is_blank)
                own = labels.get(leaf_name("action", path))
                columns.append(pa.array(own).take(column) if own else column)
        return {name: columns[index] for name, index in self._action_places(names).items()}

    def flags(self, new: NewRows, sources: Sequence[Coverage]) -> tuple[pa.Array, pa.Array]:
        """Return whether each row is unfamiliar, and why it is, or why it has no action."""
        count, reasons = int(new.table.sizes.sum()), [*new.unusable, *new.unknown]
        unfamiliar, why = np.full((2, count), -1, np.int32)
        for index, rows in enumerate([*new.unusable.values(), *new.unknown.values()]):
            why[rows] = index
        for rows in new.unknown.values():
            unfamiliar[rows] = True
        column_of = self._column_of_features()
        for start in range(0, len(new.rows) if sources else 0, self._rows_at_once):
            some = slice(start, start + self._rows_at_once)
            findings, blamed = judge(sources, self._features_of(new, some))
            rows, is_found = new.rows[some], findings > 0
            unfamiliar[rows] = is_found
            codes = len(reasons) + len(_FINDINGS) * column_of[blamed] + findings - 1
            why[rows[is_found]] = codes[is_found]
        reasons += [f"{name} {words}" for name in new.columns for words in _FINDINGS.values()]
        notes = pa.array(reasons).take(pa.array(why, mask=why < 0))
        return pa.array(unfamiliar > 0, mask=unfamiliar < 0), notes

    def _columns_in(
        self, table: Table, trained_on: Sequence[str], asked: Sequence[str]
    ) -> list[tuple[str, str]]:
        def expanded(names: Sequence[str]) -> list[str]:
            return [x for name in names for x in table.columns_called(name) or [name]]

        known, given = expanded(trained_on), expanded(asked)
        sizes = [math.prod(part.space.shape) for _, part in self._parts]
        labels = [leaf_name("obs", path) for path, _ in self._parts]
        names = FeatureNames(self._codec, known)
        if given and sorted(map(plain_name, given)) != sorted(map(plain_name, known)):
            found = self._renamed(names, known, given, sum(sizes))
        else:
            try:
                sources = NamedReader(names, self._model.privileged).columns_in(table)
            except ValueError as error:
                example = as_typed("columns.obs", list(trained_on) or ["NAME", "NAME"])
                raise ConfigError(
                    f"{table.path}: {error} If they have other names, list those in the policy's "
                    f"order, as in {example}."
                ) from None
            found = [name for _, part in self._parts for name in sources[part]]
        return list(zip(map(plain_name, found), np.repeat(labels, sizes).tolist(), strict=True))

    def _renamed(
        self, names: FeatureNames, known: list[str], given: list[str], size: int
    ) -> list[str]:
        """A Dict has its keys sorted, and the user lists columns in the order of the logs'."""
        if names.columns and len(given) == len(known):
            new_name = dict(zip(map(plain_name, known), given, strict=True))
            return [new_name[plain_name(x)] for _, part in self._parts for x in names.columns[part]]
        if len(given) != size:
            raise ConfigError(
                f"data.columns.obs has {len(given)} columns, and the policy takes {size} values."
            )
        return given

    def _action_places(self, names: Sequence[str]) -> dict[str, int]:
        """Return each action column's name, and its place among the values of the space."""
        usual = column_names(self._env)["action"]
        keys = [plain_name(path[0]) for path, _ in self._env.actions.leaves if len(path) == 1]
        if len(names) != len(usual):
            names = [f"{names[0]}_{i}" for i in range(len(usual))] if len(names) == 1 else usual
        are_keys = sorted(keys) == sorted(map(plain_name, names))
        return {x: keys.index(plain_name(x)) if are_keys else i for i, x in enumerate(names)}

    def _act(self, new: NewRows, seed: int | None) -> np.ndarray:
        env = replace(self._env, options=replace(self._env.options, labels={}))
        policy, is_sampled = Policy(self._model, env), seed is not None
        values = np.zeros((len(new.rows), env.actions.width))
        for places in self._steps(policy, new.is_first):
            observations, mask = self._observations(new, places)
            actions = policy.act_batch(
                observations,
                deterministic=not is_sampled,
                reward=None if new.previous_reward is None else new.previous_reward[places],
                action_mask=mask,
                seed=seed,
                rows=range(len(places)) if self._model.acting_views else None,
            )
            parts = [at(actions, path).reshape(len(places), -1) for path, _ in env.actions.leaves]
            values[places], seed = np.concatenate(parts, 1), None
        return values

    def _steps(self, policy: Policy, is_first: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the places of rows to act on together. Episodes go side by side, longest first."""
        count, most = len(is_first), self._rows_at_once
        if not self._model.acting_views:
            yield from (np.arange(at, min(at + most, count)) for at in range(0, count, most))
            return
        starts = np.flatnonzero(is_first)
        lengths = np.diff(starts, append=count)
        order = np.argsort(-lengths, kind="stable")
        for first in range(0, len(order), lanes := max(1, most // 8)):
            episodes = order[first : first + lanes]
            policy.reserve(len(episodes))
            for age in range(lengths[episodes[0]]):
                yield starts[episodes[lengths[episodes] > age]] + age

    def _observations(self, new: NewRows, places: Any) -> tuple[Any, Any]:
        observations = map_leaves(lambda values: values[places], new.observations, tuple)
        mask = None if new.mask is None else new.mask[places]
        if self._codec.has_mask_key:
            return observations | {MASK_KEY: mask}, None
        return observations, mask

    def _features_of(self, new: NewRows, places: slice) -> np.ndarray:
        (observations, mask), count = self._observations(new, places), len(new.rows[places])
        if self._model.privileged:
            observations = self._codec.with_blanks(observations, self._model.privileged, (count,))
        stored = self._codec.encode_many(observations, count, mask)
        return self._codec.flatten(stored)[:, self.features]

    def _column_of_features(self) -> np.ndarray:
        """Return the index of each feature's column. A category has a feature for each option."""
        columns, start = np.zeros(self._codec.features, int), 0
        for _, part in self._parts:
            space, size = part.space, math.prod(part.space.shape)
            options = getattr(space, "nvec", getattr(space, "n", 1)) if part.is_one_hot else 1
            columns[part.span] = np.arange(start, start := start + size).repeat(np.ravel(options))
        return columns[self.features]


def _require_tabular(model: PolicyNetwork, env: EnvInfo) -> None:
    earlier = {view.column for view in model.acting_views.values()}
    obstacles = {
        "has observations of varying size or an action chain": env.observations.is_ragged,
        "reads env.info_keys": model.outcomes_read not in ([], ["reward"]),
        # It could be given only its own, and the rows followed from those that were taken.
        "takes its previous action as an input": "action" in earlier,
    }
    if obstacle := next((words for words, holds in obstacles.items() if holds), None):
        raise ConfigError(
            f"command=predict does not work with a policy that {obstacle}. Use rlkit.load_policy, "
            "or command=serve."
        )
