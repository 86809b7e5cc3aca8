"""Runs that asked for the same thing and got different things."""

from collections import defaultdict
from collections.abc import Iterator

from rlkit.config.rules import spell
from rlkit.report.runs import RunData
from rlkit.report.tables import finished

_BATCH, _MINIBATCH = "algorithm.train_batch_size", "algorithm.sgd_minibatch_size"
_OUTCOMES = {
    "batch/realized": [_BATCH],
    "batch/minibatch_size": [_MINIBATCH],
    "batch/fragment_length": ["sampler.rollout_fragment_length"],
    "batch/updates": [_BATCH, _MINIBATCH, "algorithm.num_sgd_iter"],
    "the learner": ["device", "fast_path", "algorithm.name"],
}


def mismatches(runs: list[RunData]) -> Iterator[str]:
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


def repeated_seeds(groups: dict[str, list[RunData]]) -> Iterator[str]:
    for label, runs in groups.items():
        by_seed = defaultdict(list)
        for run in finished(runs):
            by_seed[run.config["seed"]].append(run.name)
        for seed, names in by_seed.items():
            if len(names) > 1:
                yield f"In {label}, seed={seed} counts {len(names)} times: {', '.join(names)}."
