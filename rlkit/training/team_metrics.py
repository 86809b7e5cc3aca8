"""One row of metrics for a run that has several policies."""

from collections.abc import Callable, Mapping
from statistics import fmean

from rlkit.learning.learner import Learner
from rlkit.learning.on_policy import OnPolicyLearner
from rlkit.planning.plan import Plan
from rlkit.planning.replay import ReplayPlan
from rlkit.sampling.sampler import Sample

_OVER_POLICIES: dict[str, Callable[[list[float]], float]] = {
    "batch/updates": sum,
    "batch/dropped": sum,
    "batch/logp_error": max,
    "batch/replay_ratio": fmean,
}


def team_metrics(
    plan: Plan, by_policy: Mapping[str, dict[str, float]], tally: Mapping[str, float]
) -> dict[str, float]:
    """Return the `batch/` figures of all policies together, counted as `count_steps_by` says."""
    replaying = {name for name, p in plan.policies.items() if isinstance(p.learning, ReplayPlan)}
    requested = {name: own.pop("batch/requested") for name, own in by_policy.items()}
    metrics = {"batch/requested": requested[min(requested, key=replaying.__contains__)]}
    if plan.replays:
        largest = max(own["batch/realized"] for own in by_policy.values())
        metrics |= {"batch/realized": largest, "batch/new_steps": tally["batch/env_steps"]}
    elif plan.sampling.counts_agent_steps:
        metrics["batch/realized"] = sum(
            own["batch/new_steps" if name in replaying else "batch/realized"]
            for name, own in by_policy.items()
        )
    else:
        metrics["batch/realized"] = tally["batch/realized"]
    for name, combine in _OVER_POLICIES.items():
        if values := [own[name] for own in by_policy.values() if name in own]:
            metrics[name] = combine(values)
    return metrics


def env_steps_dropped(sample: Sample, learners: Mapping[str, Learner]) -> int:
    """Count the env steps that have rows in the batches, of which none reached a loss."""
    sampled, trained = set[int](), set[int]()
    for policy, batch in sample.batches.items():
        learner = learners[policy]
        if isinstance(learner, OnPolicyLearner) and learner.plan.last_minibatch == "drop":
            ids = batch.env_step_ids
            sampled.update(ids.tolist())
            trained.update(ids[learner.rows_trained(batch)].tolist())
    return len(sampled - trained)
