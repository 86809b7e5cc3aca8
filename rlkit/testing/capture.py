"""Checks, on a CPU, that a step can be recorded once and then replayed."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import torch

from rlkit.execution.obstacles import CaptureError
from rlkit.job import GraphMode, Job, PolicyJob
from rlkit.testing.bench import Bench, all_weights
from rlkit.training.arguments import Overrides
from rlkit.training.loop import TrainingLoop

# Of the distance that the weights move in an iteration. Padding changes how sums round, and Adam
# magnifies that wherever a gradient is near 0.
_TOLERANCE = 0.01
_EAGER = {"learner": "torch", "actor": "torch", "replay_on_device": False}


class CaptureReport(NamedTuple):
    """What a check of a captured step found."""

    operations: int
    """The number of operations in the longest captured step."""
    replays: int


def check_capturable(
    env: Any = None,
    overrides: Overrides = (),
    *,
    experiment: str | None = None,
    config_dir: str | Path | None = None,
    iterations: int | None = None,
) -> CaptureReport:
    """Train on the CPU as a GPU would, with every graph captured once and then only repeated.

    By default it trains for 4 iterations, or for 16 if that is too few to repeat a step.

    Raises:
        AssertionError: The plan would use no graph, or a step cannot be captured, or it trains to
            other weights than it does eagerly.
    """
    bench = Bench(env, overrides, experiment, config_dir)
    for count in [iterations] if iterations else [4, 16]:
        train = partial(_train, bench, count)
        try:
            replayed, report = train("strict")
        except CaptureError as error:
            raise AssertionError(str(error).partition("\n")[0]) from None
        if report.replays:
            break
    else:
        raise AssertionError("There were too few updates to replay one. Raise iterations.")

    padded = train("off")[0]
    if not _are_equal(replayed, padded):
        if not _are_equal(padded, train("off")[0]):
            raise AssertionError("Nothing can be compared: two plain runs differ. Seed the env.")
        raise AssertionError(
            "Replaying the step gives other weights than calling it. It depends on something "
            "that changes unseen, such as the state of a library. Set capturable=False."
        )

    eager = train("off", _EAGER, follow=replayed)[0]
    for (before, ours), theirs in zip(pairwise(replayed), eager[1:], strict=True):
        gap, moved = (ours.weights - theirs.weights).norm(), (ours.weights - before.weights).norm()
        # A step that draws for each row draws more for a padded minibatch, and must end elsewhere.
        if torch.equal(ours.random_state, theirs.random_state) and not gap <= _TOLERANCE * moved:
            raise AssertionError(
                f"In an iteration that moved them by {moved:.2g}, the weights ended {gap:.2g} from "
                "the eager backend's. Does the step train by something other than run.step?"
            )
    return report


class _Snapshot(NamedTuple):
    weights: torch.Tensor
    random_state: torch.Tensor
    state: dict[str, Any]

    @classmethod
    def of(cls, loop: TrainingLoop) -> Self:
        return cls(all_weights(loop), torch.get_rng_state(), deepcopy(loop.state_dict()))


def _train(
    bench: Bench,
    iterations: int,
    graphs: GraphMode,
    paths: Mapping[str, Any] = MappingProxyType({}),
    follow: Sequence[_Snapshot] = (),
) -> tuple[list[_Snapshot], CaptureReport]:
    """Train, and return a snapshot of the weights from the start and from each iteration's end.

    It starts each iteration from the run to `follow`, if any. Otherwise one action that rounding
    flips would part the two for good.
    """
    with bench.loop(change=partial(_changed, graphs, paths), plans_for_a_gpu=True) as loop:
        snapshots = [_Snapshot.of(loop)]
        for iteration in range(iterations):
            if follow:
                loop.load_state_dict(follow[iteration].state)
            loop.iterate()
            snapshots.append(_Snapshot.of(loop))
    recorders = [learner.recorder for learner in loop.learners.values()]
    longest = max(recorder.most_operations for recorder in recorders)
    return snapshots, CaptureReport(longest, sum(recorder.replays for recorder in recorders))


def _changed(graphs: GraphMode, paths: Mapping[str, Any], job: Job) -> Job:
    for policy in job.trained_policies:
        if not policy.plan.paths.is_recorded:
            raise AssertionError(f"A GPU would use no graph: {policy.plan.paths.reason}.")

    def changed(policy: PolicyJob) -> PolicyJob:
        # Native code rounds otherwise than torch, and these runs are compared to the bit.
        actor: Any = {"actor": "cuda_graph"} if policy.plan.paths.actor == "native" else {}
        own = replace(policy.plan.paths, undeclared=(), **actor | dict(paths))
        return replace(policy, graphs=graphs, plan=replace(policy.plan, paths=own))

    return replace(job, policies={name: changed(each) for name, each in job.policies.items()})


def _are_equal(first: Sequence[_Snapshot], second: Sequence[_Snapshot]) -> bool:
    return all(torch.equal(a.weights, b.weights) for a, b in zip(first, second, strict=True))
