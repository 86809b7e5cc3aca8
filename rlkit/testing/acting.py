"""Checks that a model's output for a step depends on that step's episode, and on nothing else."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.learning.device_batch import as_acted
from rlkit.learning.learner import Learner
from rlkit.learning.on_policy import OnPolicyLearner
from rlkit.models.network import Output, PolicyNetwork
from rlkit.testing.bench import Bench
from rlkit.training.arguments import Overrides

_TOLERANCE = {"float32": 1e-4, "bf16": 0.1}
_STEPS, _SEQUENCES, _ROWS_ALONE = 4, 3, 16


def check_acting_equals_training(
    env: Any = None,
    overrides: Overrides = (),
    *,
    experiment: str | None = None,
    config_dir: str | Path | None = None,
) -> None:
    """Check that the learner recomputes the actor's outputs for every row of two batches."""
    bench = Bench(env, overrides, experiment, config_dir).without_overlap()
    for learner, batch in _batches(bench):
        for name, acted, trained in _both_outputs(learner, batch):
            if not (gap := _gap(acted, trained)) <= _TOLERANCE[bench.config.precision]:
                raise AssertionError(
                    f"The {name} in training is {gap:.2g} from the one in acting. Is the model "
                    "random, does a row's output depend on other rows, or does its memory keep "
                    "anything outside its state?"
                )


def check_state_resets(
    env: Any = None,
    overrides: Overrides = (),
    *,
    experiment: str | None = None,
    config_dir: str | Path | None = None,
) -> None:
    """Check that nothing reaches a step from another episode, a later step or another copy."""
    bench = Bench(env, overrides, experiment, config_dir).without_overlap()
    models = {learner.model: batch for learner, batch in _batches(bench)}
    if not any(model.is_recurrent for model in models):
        raise AssertionError("The model has no state. Set model.memory, or give it one.")
    step, sequence = torch.arange(_STEPS)[:, None], torch.arange(_SEQUENCES)
    changes = {
        "the state that was left when it starts a chunk": (0, step < 0, sequence >= 0),
        "the episode before it in the same chunk": (2, step < 2, sequence >= 0),
        "later steps": (0, step >= 2, sequence < 0),
        "another env copy": (2, sequence == 0, sequence == 0),
    }
    for model, batch in models.items():
        for source, change in changes.items() if model.is_recurrent else ():
            if not (gap := _leak(model, batch, *change)) <= _TOLERANCE[bench.config.precision]:
                raise AssertionError(
                    f"An episode's outputs change by {gap:.2g} with {source}. A memory has to "
                    "treat each sequence apart, in order, and forget where `age` is 0."
                )


def _batches(bench: Bench) -> Iterator[tuple[Learner, Batch]]:
    with bench.loop() as loop, torch.no_grad():
        for model in loop.models.values():  # a fresh policy is near uniform whatever it is shown
            for parameter in model.parameters():
                fan_in = math.prod(parameter.shape[1:])
                parameter.add_(0.3 * torch.randn_like(parameter) / fan_in**0.5)
        for _ in range(2):
            for name, batch in loop.collect().batches.items():
                yield loop.learners[name], batch


def _both_outputs(learner: Learner, batch: Batch) -> Iterator[tuple[str, Tensor, Tensor]]:
    if isinstance(learner, OnPolicyLearner) and "dist_params" in batch:
        for minibatch in learner.one_epoch(batch):
            acted = learner.model.body.distribution(minibatch.rows["dist_params"])
            yield "distribution", *_without_padding(acted.params, minibatch.distribution.params)
            yield "value", minibatch.rows["value"], minibatch.value
        return
    # Replay keeps no outputs, so the actor's way is taken again: a few rows at a time.
    together = learner.model(as_acted(learner.model, batch, slice(_ROWS_ALONE)))
    for row, params in enumerate(together.distribution.params):
        alone = learner.model(as_acted(learner.model, batch, slice(row, row + 1)))
        if learner.model.chain is None:
            yield "distribution", alone.distribution.params[0], params
        else:  # its parameters are as wide as the largest observation of the call
            yield "value", alone.value[0], together.value[row]


def _without_padding(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    width = min(first.shape[1], second.shape[1])
    return first[:, :width], second[:, :width]


@torch.no_grad()
def _leak(model: PolicyNetwork, batch: Batch, start: int, rows: Tensor, states: Tensor) -> float:
    """Return how far the other outputs move when these rows and states are replaced.

    An episode begins at the step `start`.
    """
    sampled, changed = as_acted(model, batch, slice(256)), rows.expand(_STEPS, _SEQUENCES).flatten()
    age = torch.arange(_STEPS, dtype=torch.int32) - start
    age = age.where(age >= 0, age + 100).repeat_interleave(_SEQUENCES)
    draws = torch.Generator().manual_seed(0)
    picks = torch.randint(len(sampled["age"]), (2, len(age)), generator=draws)
    first, other = torch.randn(2, _SEQUENCES, *sampled["state"].shape[1:], generator=draws)
    other[~states] = first[~states]
    before, after = (
        _flat(model({n: x[pick] for n, x in sampled.items()} | {"age": age, "state": s}, _STEPS))
        for pick, s in ((picks[0], first), (picks[1].where(changed, picks[0]), other))
    )
    watched = ~changed & (age < _STEPS)
    return _gap(before[watched], after[watched])


def _flat(output: Output) -> Tensor:
    return torch.cat([output.distribution.params, output.value[:, None]], 1)


def _gap(first: Tensor, second: Tensor) -> float:
    """Relative, where the values are large."""
    return ((first - second).abs() / first.abs().clamp(min=1)).max().item()
