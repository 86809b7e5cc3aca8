"""Runs sorted by env and by setting, so that those in one cell differ only in their seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from rlkit.config.schema import TrackingConfig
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
        by_env = _grouped(self.runs, self.env_of)
        within = {key for of_env in by_env.values() for key in _varying(of_env)}
        self.setting_keys = [key for key in self.varying if key in within]
        """Those that differ between runs on one env. The others are part of the env's task."""
        self._label_keys = self._enough_to_tell_apart()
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
        return label(run, self._label_keys)

    def scores(self, env: str, setting: str, metric: str) -> np.ndarray:
        """Return the final values of the runs that count."""
        finals = (run.final(metric) for run in self.cells[env].get(setting, []) if run.counts)
        return np.array([value for value in finals if value is not None], float)

    def _order(self, run: RunData) -> list[tuple[float, str]]:
        return [
            (value, "") if isinstance(value, int | float) else (np.inf, run.spelt(key))
            for key in (*self.varying, "seed")
            for value in [run.config.get(key)]
        ]

    def _enough_to_tell_apart(self) -> list[str]:
        """Choose few keys that tell the settings apart. Of a preset's many keys, one is enough."""

        def cells(keys: list[str]) -> int:
            return len({(self.env_of(run), label(run, keys)) for run in self.runs})

        given = {key for run in self.runs for key in run.record.get("params", {})}
        chosen = [key for key in self.setting_keys if key in given]
        for key in sorted(self.setting_keys, key=lambda key: key != "algorithm.name"):
            if cells([*chosen, key]) > cells(chosen):
                chosen.append(key)
        return [key for key in self.setting_keys if key in chosen]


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
