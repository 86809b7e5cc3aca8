"""A plan in a few plain lines."""

from rlkit.planning.memory import format_bytes
from rlkit.planning.plan import Plan, SamplingPlan

_CODE = {"kernel": "compiled CPU kernel", "cuda_graph": "CUDA graphs", "torch": "plain torch"}


def describe_plan(plan: Plan, env_id: str) -> str:
    lines = {
        "batch": _batch(plan.sampling),
        "sampling": _sampling(plan.sampling),
        "learning": _learning(plan),
        "stop": _stop(plan),
        "memory": f"at most {format_bytes(plan.memory_bytes)} for batches and the model",
        "path": _path(plan),
    }
    return "\n".join([f"Plan for {env_id}", *(f"  {k:<9} {text}" for k, text in lines.items())])


def _some(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def _batch(plan: SamplingPlan) -> str:
    if plan.mode == "whole_episodes":
        return (
            f"{plan.smallest_batch} to {plan.largest_batch} steps in whole episodes "
            f"({plan.batch_size} requested)"
        )
    return f"exactly {_some(plan.batch_size, 'step')}"


def _sampling(plan: SamplingPlan) -> str:
    copies = _some(plan.env_copies, "env copy", "env copies")
    if plan.workers:
        copies += f" on {_some(plan.workers, 'worker')}"
    if plan.mode == "whole_episodes":
        return f"{copies}: each plays {_some(plan.share, 'step')}, then finishes its episode"
    fewer, with_extra = divmod(plan.batch_size, plan.env_copies)
    if plan.mode == "lockstep":
        steps = f"in lockstep, about {_some(plan.share, 'step')} each"
    elif with_extra:
        steps = f"({with_extra} x {fewer + 1} + {plan.env_copies - with_extra} x {fewer} steps)"
    else:
        steps = f"x {_some(fewer, 'step')}"
    return f"{copies} {steps}, in fragments of up to {plan.fragment_length}"


def _learning(plan: Plan) -> str:
    learning, units = plan.learning, plan.learning.fewest_units
    epochs, length = _some(learning.epochs, "epoch"), learning.sequence_length
    unit = f"chunks of {length} steps" if length else "rows"
    if units != learning.most_units:
        updates = dict.fromkeys(map(learning.updates, (units, learning.most_units)))
        return (
            f"{epochs} in minibatches of up to {learning.minibatch_size // (length or 1)} {unit}: "
            f"{' to '.join(map(str, updates))} updates per iteration"
        )
    sizes = " + ".join(f"{count} x {size}" for count, size in learning.minibatches(units))
    if padding := units * (length or 1) - plan.sampling.batch_size:
        unit += f", {padding} rows of padding"
    if dropped := units - learning.units_trained(units):
        unit += f", {dropped} left out"
    return f"{epochs} of {sizes} {unit}: {_some(learning.updates(units), 'update')} per iteration"


def _stop(plan: Plan) -> str:
    budget, sampling = plan.budget, plan.sampling
    ends = []
    if sampling.mode == "whole_episodes":
        ends += [f"once {budget.timesteps} steps are in"] if budget.timesteps else []
        ends += [f"after {_some(budget.iterations, 'iteration')}"] if budget.iterations else []
    elif last := budget.most_iterations(sampling.batch_size):
        ends.append(f"at step {last * sampling.batch_size} (iteration {last})")
    if budget.episode_return_mean is not None:
        ends.append(f"at a mean return of {budget.episode_return_mean:g}")
    if budget.seconds is not None:
        ends.append(f"after {budget.seconds:g} s")
    return ", or ".join(ends) or "only when interrupted"


def _path(plan: Plan) -> str:
    paths = plan.paths
    where = "" if paths.learner == "kernel" else f" on {paths.device}"
    acting = f", acting by {_CODE[paths.actor]}" if paths.actor != paths.learner else ""
    return f"{_CODE[paths.learner]}{where}{acting} ({paths.reason})"
