"""What a reader should know about the runs: warnings that bear on the scores, and lesser notes."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from rlkit.config.rules import spell
from rlkit.messages import rounded
from rlkit.plugins.metrics import NOT_FINITE
from rlkit.report.comparison import Comparison, label
from rlkit.report.runs import RunData
from rlkit.tracking.objective import STEPS
from rlkit.tracking.provenance import CODE, changes

_BATCH, _MINIBATCH = "algorithm.train_batch_size", "algorithm.sgd_minibatch_size"
_LEARNER, _REALIZED = "the learner", "batch/realized"
_MOST_OVERSHOOT = 0.1
"""Whole episodes are meant to give somewhat more than was asked for."""
_DETAILS = {
    "batch/minibatch_size": [_MINIBATCH],
    "batch/fragment_length": ["sampler.rollout_fragment_length"],
    "batch/updates": [_BATCH, _MINIBATCH, "algorithm.num_sgd_iter"],
    _LEARNER: ["device", "fast_path", "algorithm.name"],
}
"""Each outcome that gets a note if it varies, and the keys that ask for it."""


def flags_about(runs: Comparison, metric: str) -> Iterator[str]:
    """Yield what could make a comparison of the scores wrong or unfair."""
    yield from runs.left_out
    for run in runs.runs:
        if not run.counts and "pruned" not in run.marks:
            yield f"Run {run.name} is {run.status}, and is left out."
        elif run.final(metric) is None and run.final(NOT_FINITE + metric):
            yield f"In run {run.name}, {metric} ended as NaN or infinity, so it has no score."
        elif metric.startswith("estimate/") and run.final("estimate/is_trusted") == 0:
            yield f"Run {run.name} leaves what the logs cover, so its estimate is no score."
    for cells in runs.cells.values():
        groups = [[run for run in group if run.counts] for group in cells.values()]
        of_env = [run for group in groups for run in group]
        if _has_unequal_batches(groups):
            yield from _mismatches(of_env, _REALIZED, [_BATCH])
        yield from _changed_code(of_env)
        for group in groups:
            yield from _cut_short(group)
    yield from _repeated_seeds(runs)


def notes_about(runs: Comparison) -> Iterator[str]:
    """Yield differences between runs that usually follow from their settings."""
    for cells in runs.cells.values():
        of_env = [run for group in cells.values() for run in group if run.counts]
        if not _has_unequal_batches([[run for run in of if run.counts] for of in cells.values()]):
            yield from _mismatches(of_env, _REALIZED, [_BATCH])
        for outcome, keys in _DETAILS.items():
            yield from _mismatches(of_env, outcome, keys)


def _has_unequal_batches(settings: list[list[RunData]]) -> bool:
    """Return whether settings that asked for one size got sizes that could sway their scores."""
    got = defaultdict(list)
    for runs in filter(None, settings):
        if (sizes := np.concatenate([run.series(_REALIZED)[1] for run in runs])).any():
            got[runs[0].spelt(_BATCH)].append(sizes[sizes > 0].mean())
    return any(max(means) > (1 + _MOST_OVERSHOOT) * min(means) for means in got.values())


def _mismatches(runs: list[RunData], outcome: str, keys: list[str]) -> Iterator[str]:
    """Describe runs that have the same values of `keys`, and still got different outcomes."""
    got: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        request = " ".join(f"{key}={spell(run.config[key])}" for key in keys)
        if outcome == _LEARNER:
            got[request][run.learner].append(run.name)
        elif request != f"{keys[0]}=auto":  # a lone `auto` asks for nothing in particular
            values = run.series(outcome)[1]
            values = values[values > 0]  # with replay they are 0 until learning starts
            if len(values):
                got[request][rounded(values.mean())].append(run.name)
    for request, by_value in got.items():
        if len(by_value) > 1:
            listed = "; ".join(f"{value} in {_runs(names)}" for value, names in by_value.items())
            verb = "was" if outcome == _LEARNER else "averaged"
            yield f"With {request}, {outcome} {verb} {listed}."


def _runs(names: list[str]) -> str:
    """List runs by name. A sweep's are numbers, which alone would read as values."""
    noun = ("runs " if len(names) > 1 else "run ") if names[0].isdigit() else ""
    return noun + ", ".join(names)


def _changed_code(runs: list[RunData]) -> Iterator[str]:
    records = [(run.name, record) for run in runs for record in run.provenance]
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for name, record in records[1:]:
        if changed := changes(records[0][1], record, CODE):
            names["; ".join(changed)][name] = None
    for change, changed_in in names.items():
        yield f"Other code than {records[0][0]}'s trained {', '.join(changed_in)}: {change}."


def _cut_short(runs: list[RunData]) -> Iterator[str]:
    longest = max((run.rows[-1][STEPS] for run in runs), default=0)
    for run in runs:
        if not run.tags.get("stop_reason") and (steps := run.rows[-1][STEPS]) < longest:
            yield f"Run {run.name} was closed at step {steps:,}, and others reach {longest:,}."


def _repeated_seeds(runs: Comparison) -> Iterator[str]:
    names = defaultdict(list)
    for run in runs.runs:
        if run.counts:
            names[label(run, runs.varying), run.config["seed"]].append(run.name)
    for (setting, seed), same in names.items():
        if len(same) > 1:
            yield f"In {setting}, seed={seed} counts {len(same)} times: {', '.join(same)}."
