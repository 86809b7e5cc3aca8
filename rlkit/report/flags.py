"""What a reader should know before trusting the figures."""

from collections import defaultdict
from collections.abc import Iterator

from rlkit.config.rules import spell
from rlkit.report.comparison import Comparison, label
from rlkit.report.runs import RunData

_BATCH, _MINIBATCH = "algorithm.train_batch_size", "algorithm.sgd_minibatch_size"
_OUTCOMES = {
    "batch/realized": [_BATCH],
    "batch/minibatch_size": [_MINIBATCH],
    "batch/fragment_length": ["sampler.rollout_fragment_length"],
    "batch/updates": [_BATCH, _MINIBATCH, "algorithm.num_sgd_iter"],
    "the learner": ["device", "fast_path", "algorithm.name"],
}


def flags_about(runs: Comparison) -> Iterator[str]:
    yield from runs.left_out
    for run in runs.runs:
        if not run.counts and "pruned" not in run.marks:
            yield f"Run {run.name} is {run.status}, and is left out."
    for cells in runs.cells.values():
        yield from _mismatches([run for group in cells.values() for run in group if run.counts])
    yield from _repeated_seeds(runs)


def _mismatches(runs: list[RunData]) -> Iterator[str]:
    """Runs that asked for the same thing and got different things."""
    for outcome, keys in _OUTCOMES.items():
        got: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for run in runs:
            asked = [f"{key}={spell(run.config[key])}" for key in keys]
            if outcome == "the learner":
                got[" ".join(asked)][run.learner].append(run.name)
            # A lone `auto` asks for nothing in particular.
            elif asked != [f"{keys[0]}=auto"] and len(values := run.series(outcome)[1]):
                got[" ".join(asked)][f"{values.mean():.6g}"].append(run.name)
        for request, by_value in got.items():
            if len(by_value) > 1:
                listed = "; ".join(f"{v} in {', '.join(names)}" for v, names in by_value.items())
                verb = "was" if outcome == "the learner" else "averaged"
                yield f"With {request}, {outcome} {verb} {listed}."


def _repeated_seeds(runs: Comparison) -> Iterator[str]:
    names = defaultdict(list)
    for run in runs.runs:
        if run.counts:
            names[label(run, runs.varying), run.config["seed"]].append(run.name)
    for (setting, seed), same in names.items():
        if len(same) > 1:
            yield f"In {setting}, seed={seed} counts {len(same)} times: {', '.join(same)}."
