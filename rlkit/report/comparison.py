"""Runs sorted by env and by setting, so that those in one cell differ only in their seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from rlkit.config.rules import spell
from rlkit.config.schema import TrackingConfig
from rlkit.config.secrets import has_hidden_secret
from rlkit.report.runs import RunData, read_runs
from rlkit.tracking.abandoned import mark_abandoned, settle
from rlkit.tracking.run_dir import RunDir, find_runs

_INCIDENTAL = (
    *("seed", "quiet", "strict", "objective", "auto_resume", "score_ranges"),
    *("tracking.", "checkpoints.", "trust_code"),
)
_ENV = "env.id", "env.kwargs"


class Comparison:
    """A sweep's runs, grouped by env and by setting."""

    def __init__(self, runs: Sequence[RunData], left_out: Sequence[str] = ()) -> None:
        self.left_out = list(left_out)
        self.varying = _varying(runs)
        """Every key that is not the same for all."""
        self.runs = sorted(runs, key=self._order)
        by_id = _grouped(runs, lambda run: run.spelt("env.id"))
        self._ids_with_variants = {name for name, of in by_id.items() if _ENV[1] in _varying(of)}
        by_env = self._by_env = _grouped(self.runs, self.env_of)
        within = {key for of_env in by_env.values() for key in _varying(of_env)}
        self.setting_keys = [key for key in self.varying if key in within]
        """Those that differ between runs on one env. The others are part of the env's task."""
        self._labels = {key: self._short_values(key) for key in self._enough_to_tell_apart()}
        self.cells = {env: _grouped(of_env, self.setting_of) for env, of_env in by_env.items()}
        self.settings = list(_grouped(self.runs, self.setting_of))

    @classmethod
    def read(cls, directory: str | Path, tracking: TrackingConfig) -> "Comparison":
        found, top = find_runs(Path(directory)), RunDir(directory)
        if tracking.enabled:
            settle(found, top, tracking.uri)
        else:
            mark_abandoned(found)
        return cls(*read_runs(found, top.path))

    def env_of(self, run: RunData) -> str:
        name = run.spelt("env.id")
        is_a_variant = name in self._ids_with_variants and run.config["env.kwargs"]
        return f"{name} {run.spelt('env.kwargs')}" if is_a_variant else name

    def setting_of(self, run: RunData) -> str:
        words = [
            f"{key}={short.get(run.spelt(key), run.spelt(key))}"
            for key, short in self._labels.items()
            if key in run.config or key in run.typed
        ]
        return " ".join(words) or ("the defaults" if self._labels else "all runs")

    def _order(self, run: RunData) -> list[tuple[float, str]]:
        return [
            (value, "") if isinstance(value, int | float) else (np.inf, run.spelt(key))
            for key in (*self.varying, "seed")
            for value in [run.config.get(key)]
        ]

    def _enough_to_tell_apart(self) -> list[str]:
        """Choose the keys that name the settings: what was typed, and then as few as it takes."""

        def cells(keys: Iterable[str]) -> int:
            return len({(self.env_of(run), *map(run.spelt, keys)) for run in self.runs})

        def names_settings(key: str) -> bool:
            by_env = [{run.spelt(key) for run in of} for of in self._by_env.values()]
            # Two spellings of one config are one setting, but a secret's value is in no config.
            is_of_the_config = cells([*self.setting_keys, key]) == cells(self.setting_keys)
            is_secret = any(has_hidden_secret(run.spelt(key)) for run in self.runs)
            # Experiments that are each for one env would give the envs no setting in common.
            is_shared = len(by_env) == 1 or len(set().union(*by_env)) < sum(map(len, by_env))
            is_of_settings = max(map(len, by_env)) > 1 and (is_shared or key in self.setting_keys)
            return is_of_settings and (is_of_the_config or is_secret)

        def is_obscure(key: str) -> tuple[bool, bool]:
            is_a_name = key.endswith(".name") or key == "model.memory"
            return not is_a_name, any(run.spelt(key) == "auto" for run in self.runs)

        typed = dict.fromkeys(key for run in self.runs for key in run.typed)
        chosen = [key for key in typed if not key.startswith(_INCIDENTAL) and names_settings(key)]
        for key in sorted(self.setting_keys, key=is_obscure):
            if cells([*chosen, key]) > cells(chosen):
                chosen.append(key)
        return chosen

    def _short_values(self, key: str) -> dict[str, str]:
        """Spell a key's numbers with no more digits than it takes to tell them apart."""
        numbers = {x for run in self.runs if isinstance(x := run.config.get(key), float)}
        digits = next(d for d in count(4) if len({f"{x:.{d}g}" for x in numbers}) == len(numbers))
        return {spell(x): spell(float(f"{x:.{digits}g}")) for x in numbers}


def label(run: RunData, keys: Iterable[str]) -> str:
    return " ".join(f"{key}={run.spelt(key)}" for key in keys) or "all runs"


def _varying(runs: Sequence[RunData]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.config)
    return [
        key
        for key in keys
        if not key.startswith(_INCIDENTAL) and len({run.spelt(key) for run in runs}) > 1
    ]


def _grouped(runs: Iterable[RunData], by: Callable[[RunData], str]) -> dict[str, list[RunData]]:
    groups = defaultdict(list)
    for run in runs:
        groups[by(run)].append(run)
    return dict(groups)
