"""A plan in a few plain lines."""

from fractions import Fraction
from textwrap import wrap

from rlkit.config.rules import spell
from rlkit.envs.multi_agent.policies import LEARNER
from rlkit.messages import counted
from rlkit.planning.learning import LearningPlan
from rlkit.planning.logs import LogsPlan
from rlkit.planning.memory import format_bytes
from rlkit.planning.paths import Paths
from rlkit.planning.plan import Plan, PolicyPlan
from rlkit.planning.replay import ReplayPlan
from rlkit.planning.sampling import SamplingPlan

_CODE = {"native": "native code", "cuda_graph": "CUDA graphs", "torch": "eager torch"}
_MOST_NAMES, _LINE_WIDTH = 4, 88


def describe_plan(plan: Plan, env_id: str) -> str:
    sampling, learning, is_team = plan.sampling, plan.learning, bool(plan.first_trained.agents)
    step = "step" if not is_team else "agent step" if sampling.counts_agent_steps else "env step"
    step = "decision" if sampling.takes_turns else step
    if isinstance(learning, ReplayPlan) and plan.is_offline:
        updates = counted(learning.steps_per_iteration, "update")
        lines = [("learning", f"{updates} of {learning.draw_size} logged steps per iteration")]
        lines += [("draw", _sequences(learning))] if learning.sequence_length else []
    elif isinstance(learning, ReplayPlan):
        lines = [
            ("cadence", _cadence(sampling, learning)),
            ("sampling", _sampling(sampling, step, fragments=False)),
            ("buffer", _buffer(learning, plan.paths)),
            *([("draw", _sequences(learning))] if learning.sequence_length else []),
        ]
    else:
        lines = [
            ("batch", _batch(sampling, step)),
            ("sampling", _sampling(sampling, step, fragments=True)),
            ("learning", _learning(sampling, learning, is_team)),
        ]
    if plan.logs is not None and isinstance(learning, ReplayPlan):
        lines = [*_logs(plan.logs, learning, plan.is_offline), *lines]
    for name, policy in plan.policies.items():
        if not policy.frozen and (own := policy.learning) != learning:
            if isinstance(own, ReplayPlan):
                text = f"{_draws(own)}, from a buffer of {_buffer(own, policy.paths)}"
            else:
                text = _learning(sampling, own, is_team)
            if not any(text == said for _, said in lines):
                lines.append(("learning", f"{name}: {text}"))
    if sampling.mode == "first_ready":
        lines.insert(2, ("pace", "shares depend on timing, so the run cannot be repeated exactly"))
    elif sampling.is_paced:
        lines.insert(2, ("pace", "no worker or copy waits for another until the end of the batch"))
    elif sampling.workers and not sampling.on_ray:
        why = sampling.why_in_step or "their steps and resets are all short"
        lines.insert(2, ("pace", f"the copies step together: {why}"))
    if sampling.overlap:
        batch, update = ("round", "round") if plan.replays else ("batch", "update")
        lines.insert(2, ("overlap", f"each {batch} after the first is from weights 1 {update} old"))
    if plan.paths.env == "native":
        lines.append(("env", "native code"))
    elif plan.paths.why_env_in_python:
        lines.append(("env", f"in Python: {plan.paths.why_env_in_python}"))
    lines += [("env", remark) for remark in plan.remarks]
    lines += [
        *(("policy", _policy(name, policy)) for name, policy in plan.policies.items() if is_team),
        *(("opponent", text) for text in plan.opponents),
        *_defaults(plan),
        ("stop", _stop(plan)),
    ]
    sizes = [describe_sizes(plan)] if plan.first_trained.network.policy else []
    return "\n".join([f"Plan for {env_id}", _table(lines), *sizes])


def describe_sizes(plan: Plan) -> str:
    """Return the last lines, which are known once the networks have been built."""
    held = "the buffer" if plan.replays else "batches"
    if plan.logs is not None:
        held = "the logs" if plan.is_offline else f"the logs, {held}"
    held += ", the workers" if plan.sampling.workers else ""
    memory = f"at most {format_bytes(plan.memory_bytes)} for {held} and the model"
    if plan.device_memory_bytes:
        memory += f", and {format_bytes(plan.device_memory_bytes)} on {plan.paths.device}"
    lines = [
        ("network", f"{name}: {policy.network}" if policy.agents else str(policy.network))
        for name, policy in plan.policies.items()
    ]
    lines.append(("memory", memory))
    if plan.why_this_device:
        lines.append(("device", f"{plan.paths.device} ({plan.why_this_device})"))
    return f"{_table(lines)}\n{backend_lines(plan)}"


def backend_lines(plan: Plan) -> str:
    paths = dict.fromkeys(_path(each.paths) for each in plan.policies.values() if not each.frozen)
    return _table([("backend", text) for text in paths])


def _table(lines: list[tuple[str, str]]) -> str:
    return "\n".join(f"  {topic:<9} {text}" for topic, text in lines)


def _logs(logs: LogsPlan, replay: ReplayPlan, is_offline: bool) -> list[tuple[str, str]]:
    lowest, mean, highest = logs.returns
    ends = f"{logs.terminated:,} terminated, {logs.episodes - logs.terminated:,} truncated"
    size = f"{logs.steps:,} steps in {counted(logs.episodes, 'episode')} ({ends})"
    is_one_step = logs.steps == logs.episodes == logs.terminated
    lines = [
        ("logs", f"{logs.steps:,} decisions of one step each" if is_one_step else size),
        *(("cut", text) for text in logs.cuts),
        *([("filled", ", ".join(logs.filled))] if logs.filled else []),
        ("returns", f"mean {mean:.5g}, from {lowest:.5g} to {highest:.5g}"),
        ("obs", logs.observations),
        ("actions", "; ".join(logs.actions)),
        *(("left out", text) for text in logs.left_out),
    ]
    if not is_offline:
        new = replay.draw_size - replay.logged_rows
        return [*lines, ("draw", f"{replay.logged_rows} logged steps and {new} of the run's own")]
    if logs.why_no_estimate:
        return [*lines, ("estimate", f"none: {logs.why_no_estimate}")]
    return [*lines, ("held out", f"{counted(logs.held_out, 'episode')}, for estimates")]


def _defaults(plan: Plan) -> list[tuple[str, str]]:
    settings = (f"{key}={spell(value).replace(' ', '')}" for key, value in plan.defaults.items())
    lines = wrap(" ".join(settings), _LINE_WIDTH)
    return [("" if index else "chosen", line) for index, line in enumerate(lines)]


def _batch(plan: SamplingPlan, step: str) -> str:
    if plan.mode == "whole_episodes":
        return (
            f"{plan.smallest_batch} to {plan.largest_batch} {step}s in whole episodes "
            f"({plan.batch_size} requested)"
        )
    return f"exactly {counted(plan.batch_size, step)}"


def _sampling(plan: SamplingPlan, step: str, fragments: bool) -> str:
    copies = counted(plan.env_copies, "env copy", "env copies")
    if plan.workers:
        copies += f" on {counted(plan.workers, 'Ray worker' if plan.on_ray else 'worker')}"
        copies += " and here" if plan.own_copies else ""
    if plan.mode == "whole_episodes" and not plan.has_fixed_copies:
        return f"{copies}: episodes start until the batch is full, and are then finished"
    if plan.mode == "whole_episodes":
        copies += f" ({plan.why_fewer_copies})" if plan.why_fewer_copies else ""
        return f"{copies}: each plays {counted(plan.share, step)}, then finishes its episode"
    fewer, with_extra = divmod(plan.batch_size, plan.env_copies)
    if plan.mode == "first_ready":
        steps = "in uneven shares, whichever answer first"
    elif plan.mode != "exact_shares":
        steps = f"in lockstep, about {counted(plan.share, step)} each"
    elif with_extra:
        steps = f"({with_extra} x {fewer + 1} + {plan.env_copies - with_extra} x {fewer} steps)"
    else:
        steps = f"x {counted(fewer, 'step')}"
    return f"{copies} {steps}" + (
        f", in fragments of up to {plan.fragment_length}" if fragments else ""
    )


def _cadence(sampling: SamplingPlan, replay: ReplayPlan) -> str:
    new, size = sampling.batch_size, replay.draw_size
    steps, is_exact = counted(new, "new step"), new == sampling.largest_batch
    if not is_exact:
        steps = "whole episodes" if sampling.mode == "whole_episodes" else f"at least {steps}"
    if replay.ratio is None:
        return f"{steps}, then 1 update of {size}" + (f": ratio {size / new:g}" if is_exact else "")
    updates = Fraction(str(replay.ratio)) * new / size
    if not (is_exact and replay.counts_env_steps) or sampling.counts_agent_steps:
        count = "updates"
    elif updates.denominator == 1:
        count = counted(int(updates), "update")
    else:
        count = f"on average {float(updates):g} updates"
    return f"{steps}, then {count} of {size}: ratio {replay.ratio:g}"


def _draws(replay: ReplayPlan) -> str:
    if replay.ratio is None:
        return f"1 update of {replay.draw_size} after each round of sampling"
    return f"updates of {replay.draw_size} at the ratio {replay.ratio:g}"


def _sequences(replay: ReplayPlan) -> str:
    length = replay.sequence_length or 1
    whole, rests = zip(*(divmod(steps, length) for steps in replay.parts), strict=True)
    sizes = " + ".join([f"{sum(whole)} x {length}", *(f"1 x {rest}" for rest in rests if rest)])
    burn_in = f"{replay.sequences} x {replay.burn_in} more of burn-in, which are not trained on"
    return f"sequences of {sizes} steps, after {burn_in if replay.burn_in else 'no burn-in'}"


def _buffer(replay: ReplayPlan, paths: Paths) -> str:
    size = replay.lane_rows * replay.lanes // replay.agents_per_step
    unit = "steps" if replay.counts_env_steps else "agent steps"
    if paths.device != "cpu":
        unit += f", with observations on {paths.device if paths.replay_on_device else 'the host'}"
    return f"{size} {unit}; the first update comes once {replay.learning_starts} steps are in"


def _policy(name: str, policy: PolicyPlan) -> str:
    agents = ("any seat",) if policy.agents == (LEARNER,) else policy.agents
    if len(agents) > _MOST_NAMES:
        agents = (*agents[: _MOST_NAMES - 1], f"{len(agents) - _MOST_NAMES + 1} more")
    return f"{name}{((' (frozen)') if policy.frozen else '')}: {', '.join(agents)}"


def _learning(sampling: SamplingPlan, learning: LearningPlan, is_team: bool) -> str:
    units = learning.fewest_units
    epochs, length = counted(learning.epochs, "epoch"), learning.sequence_length
    unit = f"chunks of {length} steps" if length else "rows"
    varying = f"{epochs} in minibatches of up to {learning.minibatch_size // (length or 1)} {unit}"
    if is_team:
        return f"{varying}, for each policy on its own agents' steps"
    if units != learning.most_units:
        updates = dict.fromkeys(map(learning.updates, (units, learning.most_units)))
        return f"{varying}: {' to '.join(map(str, updates))} updates per iteration"
    sizes = " + ".join(f"{count} x {size}" for count, size in learning.minibatches(units))
    if padding := units * (length or 1) - sampling.batch_size:
        unit += f", {padding} rows of padding"
    if dropped := units - learning.units_trained(units):
        unit += f", {dropped} left out"
    return f"{epochs} of {sizes} {unit}: {counted(learning.updates(units), 'update')} per iteration"


def _stop(plan: Plan) -> str:
    budget, (iteration, step) = plan.budget, plan.end
    if step:
        ends = [f"at {'update' if plan.is_offline else 'step'} {step} (iteration {iteration})"]
    else:
        ends = [f"once {budget.timesteps} steps are in"] if budget.timesteps else []
        ends += [f"after {counted(budget.iterations, 'iteration')}"] if budget.iterations else []
    if budget.episode_return_mean is not None:
        ends.append(f"at a mean return of {budget.episode_return_mean:g}")
    if budget.seconds is not None:
        ends.append(f"after {budget.seconds:g} s")
    if budget.patience is not None:
        ends.append(f"after {counted(budget.patience, 'value')} without a new best")
    return ", or ".join(ends) or "only when interrupted"


def _path(paths: Paths) -> str:
    where = f" on {paths.device}" + (", with torch.compile" if paths.fused else "")
    acting = f", acting by {_CODE[paths.actor]}" if paths.actor != paths.learner else ""
    if paths.learners > 1:
        where += f", in {paths.learners} learners that share each minibatch"
    text = f"{_CODE[paths.learner]}{where}{acting} ({paths.reason})"
    if paths.precision_advice:
        text += f"; {paths.precision_advice}"
    if paths.why_on_host:
        return f"{text}; the env's steps go through the host ({paths.why_on_host})"
    return f"{text}; the env's steps stay on the device" if paths.on_device else text
