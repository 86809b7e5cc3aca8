"""Verdicts: what a run's metrics say about why it does not learn, and what to try.

Each is a function of the rows so far, so that a run and `command=diagnose` come to the same ones.
Low entropy, a poor critic and actions at their bounds are all found in runs that go well, so they
count only in one that has stalled. benchmarks/advice.py tests the advice.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rlkit.config.keys import value_of
from rlkit.config.policies import policy_config
from rlkit.config.schema import Config
from rlkit.messages import counted, rounded
from rlkit.planning.budget import level_at
from rlkit.plugins.metrics import NOT_FINITE
from rlkit.tracking.curves import FEWEST_STEPS, LATEST_RETURN, MOST_STEPS, SPREAD, Curves
from rlkit.tracking.objective import LENGTH, RETURN
from rlkit.tracking.results import Row

EVALUATED = "evaluation/return_mean"
_EXPLAINED, _AT_A_BOUND = "train/explained_variance", "train/actions_at_a_bound"
# Rounding stays well below this, even summed over many action dimensions.
_LOGP_TOLERANCE = {"float32": 1e-3, "bf16": 0.1}
_CAUSES = {"tiny_steps", "short_sight", "giving_up", "memory"}
"""Once one of these has been named, further findings would be its symptoms."""

Finder = Callable[[Curves], str | None]


class Verdict(NamedTuple):
    """One diagnosis of a run, with its advice."""

    topic: str
    text: str
    """The figure, and the key to try."""
    metrics: tuple[str, ...]
    """The curves that show it."""


class _Check(NamedTuple):
    fault: str
    find: Finder
    metrics: tuple[str, ...]
    """The curves that show it. A run without the first cannot have it."""
    needs: tuple[str, ...]
    """Other metrics without which it is not looked for."""
    takes_time: bool


_CHECKS: dict[str, _Check] = {}


def _check(
    fault: str, *metrics: str, needs: tuple[str, ...] = (), takes_time: bool = True
) -> Callable[[Finder], Finder]:
    def register(find: Finder) -> Finder:
        _CHECKS[find.__name__.lstrip("_")] = _Check(fault, find, metrics, needs, takes_time)
        return find

    return register


def curves_for(config: Config, plan: dict[str, Any]) -> list[Curves]:
    """Return empty ones for each trained policy. `plan` is as in plan.json."""
    ranks = plan.get("best_by") != "iteration" and not config.multi_agent.league.enabled
    last = plan.get("budget", {}).get("last_timestep")
    if "policies" not in plan:
        return [Curves(config, ranks, last, plan.get("algorithm_keys", ()))]
    return [
        Curves(
            policy_config(config, name),
            ranks,
            last,
            own.get("algorithm_keys", ()),
            f"policy/{name}/",
        )
        for name, own in plan["policies"].items()
        if not own["frozen"]
    ]


def verdicts_on(rows: Sequence[Row], policies: Sequence[Curves]) -> Iterator[tuple[Row, Verdict]]:
    """Add the rows to the curves, and yield each new verdict with the row that it came at."""
    for row in rows:
        for run in policies:
            run.add(row)
            for topic, check in _CHECKS.items():
                if topic not in run.faults and (text := check.find(run)):
                    run.faults.add(topic)
                    yield row, _verdict(run, topic, text, check.metrics)


def last_word(run: Curves, stop_reason: str | None) -> Verdict | None:
    """Return the advice for a run that has ended with no known fault, if there is any."""
    is_spent = stop_reason in ("stop.timesteps_total", "stop.iterations", "stop.seconds")
    if run.faults or not (is_spent and run.is_due and run.returns_rank_it):
        return None
    before, last = run.trend()
    if run.is_rising:
        budget = value_of(run.config, str(stop_reason))
        text = (
            f"the return was still rising, to {rounded(last.value, 3)} in the last quarter of the "
            f"run from at most {rounded(before.value, 3)} in the others. "
            f"Try {stop_reason}={math.ceil(3 * (run.steps if budget == 'auto' else budget))}."
        )
        return _verdict(run, "more_steps", text, (LATEST_RETURN,))
    is_flat = abs(last.value - run[LATEST_RETURN].first) < run[SPREAD].last
    is_short = run.steps < MOST_STEPS / 2 and not run.config.init_from
    if is_flat and is_short and _AT_A_BOUND in run and (share := run[_EXPLAINED].typical) > 0.5:
        text = (
            f"the return has hardly moved in {run.steps:,.0f} steps, though the critic explains "
            f"{share:.0%} of its targets. An off-policy algorithm learns more from so few steps, "
            "and takes longer over each. Try algorithm=sac."
        )
        return _verdict(run, "off_policy", text, (RETURN, _EXPLAINED))
    return None


def unexplained_stall(run: Curves) -> Verdict | None:
    if run.faults or not run.has_stalled:
        return None
    text = (
        f"the mean return is within the noise of where it began, at {rounded(run[RETURN].last)}, "
        "for no reason that is known. If more can be had, check that the observations show what "
        "the reward depends on."
    )
    return _verdict(run, "no_progress", text, (RETURN,))


def checked(run: Curves) -> dict[str, bool]:
    """Return the faults that this kind of run can have, and whether it was long enough."""
    plays = RETURN in run or "batch/from_logs" not in run
    logged = {*run, *((RETURN, LENGTH) if plays else ())}
    return {
        check.fault: (run.is_due if plays else run.has_had_time) or not check.takes_time
        for check in _CHECKS.values()
        if logged >= {*check.metrics[:1], *check.needs}
        if run.returns_rank_it or RETURN not in (*check.metrics, *check.needs)
    }


def _verdict(run: Curves, topic: str, text: str, metrics: Sequence[str]) -> Verdict:
    who = run.prefix and f"for {run.prefix.removeprefix('policy/')[:-1]}, "
    return Verdict(topic, who + text, tuple(run.prefix + name for name in metrics))


def _is_a_symptom(run: Curves) -> bool:
    """Return whether a finding would only be one, or would be found in healthy runs too."""
    return bool(run.faults & _CAUSES) or not run.has_stalled


@_check("losses that are not finite", takes_time=False)
def _not_finite(run: Curves) -> str | None:
    names = [name.removeprefix(NOT_FINITE) for name in run if NOT_FINITE in name]
    if not (own := [name for name in names if name.startswith(("loss/", "train/"))]):
        return None
    return f"{own[0]} was NaN or infinite. Try a lower optimizer.lr."


@_check("training another policy than the one that acted", "batch/logp_error", takes_time=False)
def _other_policy(run: Curves) -> str | None:
    if not (gap := run["batch/logp_error"].last) > _LOGP_TOLERANCE[run.config.precision]:
        return None
    return (
        f"batch/logp_error is {rounded(gap, 2)}, so the policy being trained is not quite the "
        "one that acted. Is the model random, or does one row's output depend on the others?"
    )


@_check("a policy that hardly changes", "train/lr", "train/kl")
def _tiny_steps(run: Curves) -> str | None:
    optimizer = run.config.optimizer
    if "train/kl" in run:
        is_still = run["train/kl"].highest < 1e-6
    else:  # these move a weight by about their rate at most
        is_still = optimizer.name in ("adam", "adamw", "rmsprop") and 0 < run.travel < 1e-3
    if not (is_still and run.has_had_time) or run.config.init_from:
        return None
    fix = f"Raise optimizer.lr={optimizer.lr:g}, where 1e-4 to 1e-3 is usual."
    if optimizer.lr >= 1e-4:
        fix = "Check that its weights are not frozen, and that the optimizer's steps are not cut."
    return f"the policy has hardly changed in {run.steps:,.0f} steps. {fix}"


@_check("a discount that is too short-sighted", RETURN)
def _short_sight(run: Curves) -> str | None:
    if (gamma := run.config.algorithm.gamma) > 0.8 or not run.is_due:
        return None
    if not (length := run[LENGTH].typical) * (1 - gamma) >= 5:
        return None
    # If every step pays the same, all that a policy can change is further off.
    pay = [
        x / (steps or 1) for x, steps in zip(run[RETURN].recent, run[LENGTH].recent, strict=True)
    ]
    pays_by_length = math.isclose(min(pay), max(pay)) and run[SPREAD].last > 0
    if not (run.has_stalled or (gamma <= 0.1 and pays_by_length)):
        return None
    ahead = counted(round(1 / (1 - gamma)), "step")
    return (
        f"with algorithm.gamma={gamma:g} an action is judged by the rewards of about {ahead}, "
        f"and episodes last {rounded(length, 3)}. Try algorithm.gamma=0.99."
    )


@_check("ending episodes to escape costs", LENGTH, RETURN)
def _giving_up(run: Curves) -> str | None:
    if not (run.is_due and run.returns_rank_it and run[RETURN].last < 0):
        return None
    now, length, (longest, then) = run[RETURN].typical, run[LENGTH].typical, run.longest
    is_shorter = longest >= (1.3 if length < 1.5 else 2) * length
    if not (is_shorter and then < now < 0):
        return None
    step_cost = (now - then) / (longest - length)
    # One that hurries to a goal pays mostly for its steps, and this one for its end.
    if step_cost * length > -now / 5 or run["episode/success_rate"].last > 0:
        return None
    fix = "make it cost more, or pay for each step"
    if 0.5 <= (gamma := round(1 + 3 * step_cost / now, 2)) < run.config.algorithm.gamma:
        fix += f", or try algorithm.gamma={gamma:g}"
    return (
        f"episodes have shrunk from {rounded(longest, 3)} steps to {rounded(length, 2)}, and "
        f"return {rounded(now, 3)}: the policy ends them to escape running costs of about "
        f"{rounded(step_cost, 2)} a step. If that end is a failure, {fix}."
    )


@_check("observations that leave things out", RETURN, needs=("train/history_gain",))
def _memory(run: Curves) -> str | None:
    if not (gain := run["train/history_gain"].last) > 0.8 or run.faults & _CAUSES:
        return None
    is_always_the_best = run[RETURN].last >= run["episode/return_max"].highest > run[RETURN].first
    if run.config.model.has_memory or not run.is_due or is_always_the_best or run.is_rising:
        return None
    return (
        f"the return has stopped at {rounded(run[RETURN].last, 3)}, and the observation of "
        f"{counted(int(run['train/history_lag'].last), 'step')} before explains {gain:.0%} of what "
        "the current one leaves open about the reward or the next one. Try model=memory."
    )


@_check("returns that never vary", RETURN)
def _constant_returns(run: Curves) -> str | None:
    lowest = run["episode/return_min"].lowest
    if _is_a_symptom(run) or lowest != run["episode/return_max"].highest:
        return None
    lasts = max(16, round(2 * level_at(run.config.sampler.noise_steps, 0)))
    return (
        f"every episode has returned {rounded(lowest)} for {run.steps:,.0f} steps, so "
        "nothing tells one action from another. Explore further with "
        f"sampler.noise_steps={lasts}, give it more time with env.horizon, or pay for progress."
    )


@_check("collapsed entropy", "train/entropy", needs=(RETURN, _EXPLAINED))
def _entropy(run: Curves) -> str | None:
    if _is_a_symptom(run) or _EXPLAINED not in run:
        return None
    first, now = run["train/entropy"].first, run["train/entropy"].typical
    if not now < first - 0.8 * max(abs(first), 0.5):
        return None
    weight = max(0.01, 3 * run["train/entropy_coeff"].last)
    return (
        f"the policy's entropy has fallen from {rounded(first, 2)} to {rounded(now, 2)} while "
        "its return has not risen, so it has stopped exploring. Try "
        f"algorithm.entropy_coeff={weight:.2g}."
    )


@_check("a critic that explains nothing", _EXPLAINED, needs=(RETURN,))
def _critic(run: Curves) -> str | None:
    if _is_a_symptom(run) or not (explained := run[_EXPLAINED].typical) < 0.1:
        return None
    unset = (x for x in ("obs", "reward") if not getattr(run.config.env, f"normalize_{x}"))
    fix = " and ".join(f"env.normalize_{x}=true" for x in unset) or _any_of(
        run.config.algorithm.gamma > 0.9 and "a lower algorithm.gamma",
        "a larger algorithm.train_batch_size",
    )
    return (
        f"the critic explains {max(explained, 0):.0%} of the variance of its targets, so the "
        f"advantages are mostly noise. Try {fix}."
    )


@_check("steps that are too large", "train/kl", "train/clip_fraction", takes_time=False)
def _steps(run: Curves) -> str | None:
    # One huge step can saturate the policy, after which every later step looks small.
    curve = run["train/kl"]
    if not (kl := curve.last if curve.last > 5 else curve.typical) > 0.5:
        return None
    can_stop_early = "target_kl" in run.algorithm_keys and run.config.algorithm.target_kl is None
    fix = _any_of(
        f"Lower optimizer.lr={run.config.optimizer.lr:g}",
        can_stop_early and "set algorithm.target_kl=0.03",
    )
    return (
        f"an iteration moves the policy by a KL of {rounded(kl, 2)}, where 0.01 to 0.05 is "
        f"usual. {fix}."
    )


@_check("diverging Q-values", "train/q_mean", "train/return_limit", takes_time=False)
def _q_values(run: Curves) -> str | None:
    # Centred or scaled rewards can shrink, and the Q-values then take a while to follow.
    value, limit = run["train/q_mean"].typical, run["train/return_limit"].highest
    if (gamma := run.config.algorithm.gamma) < 1 and "train/alpha" in run:
        entropy = run["train/entropy"]
        limit += run["train/alpha"].highest * max(entropy.highest, -entropy.lowest) / (1 - gamma)
    if not abs(value) > 2 * limit > 0:
        return None
    norm = not run.config.model.layer_norm and "model.layer_norm=true"
    return (
        f"Q-values average {rounded(value, 3)}, and no return can be beyond "
        f"+/-{rounded(limit, 3)}, so they are diverging. Try "
        f"{_any_of(norm, 'a lower optimizer.lr', 'slower targets')}."
    )


@_check("actions that are stuck at a bound", _AT_A_BOUND, needs=(RETURN,))
def _bounds(run: Curves) -> str | None:
    if _is_a_symptom(run) or not (share := run[_AT_A_BOUND].typical) > 0.9:
        return None
    norm = not run.config.env.normalize_obs and "env.normalize_obs=true"
    return (
        f"one dimension of the actions is at the same bound in {share:.0%} of the steps, where "
        f"it has no gradient. Try {_any_of(norm, 'a lower optimizer.lr')}."
    )


@_check("an estimate that cannot be trusted", "estimate/uncovered", takes_time=False)
def _coverage(run: Curves) -> str | None:
    if run["estimate/is_trusted"].last != 0:
        return None
    return (
        "the policy leaves what the held-out logs cover, so its estimate cannot be trusted, "
        "and chooses no best.pt and wins no search. command=estimate says more."
    )


@_check("a return that has fallen", RETURN)
def _fall(run: Curves) -> str | None:
    if run.faults & _CAUSES or not run.returns_rank_it:
        return None
    curve, config = run[RETURN], run.config
    gain, now = curve.highest - curve.first, curve.typical
    # One lucky episode lifts the mean, and leaves no spread behind when it is forgotten.
    is_significant = gain > max(2 * run[SPREAD].last, run[SPREAD].highest / 2)
    if not (is_significant and now < curve.first + gain / 4 and run.episodes > 100):
        run.steps_when_well = run.steps
    if run.steps - run.steps_when_well < max(FEWEST_STEPS, run.steps / 10):
        return None
    kept = " best.pt has the better policy." if config.checkpoints.best_by == RETURN else ""
    decay = config.optimizer.schedule == "constant" and "optimizer.schedule=linear"
    return (
        f"the mean return has fallen from {rounded(curve.highest)} to {rounded(now)}.{kept} "
        f"Try {_any_of('a lower optimizer.lr', decay)}."
    )


@_check("a policy that relies on chance", EVALUATED, RETURN, needs=("train/entropy",))
def _likeliest(run: Curves) -> str | None:
    evaluation = run.config.evaluation
    is_comparable = evaluation.deterministic and not evaluation.env and run.returns_rank_it
    if not (is_comparable and run.has_had_time and "train/entropy" in run):
        return None
    return likeliest_action_is_worse({name: curve.last for name, curve in run.items()})


def _any_of(*remedies: str | bool) -> str:
    """List the remedies, leaving out those that are False since they are in force already."""
    *others, last = (remedy for remedy in remedies if isinstance(remedy, str))
    return f"{', '.join(others)}, or {last}" if others else last


def likeliest_action_is_worse(row: Row) -> str | None:
    """`row` has the metrics of sampled episodes, and of a deterministic evaluation."""
    sampled, likeliest = row.get(RETURN, math.nan), row.get(EVALUATED, math.nan)
    if not (gap := sampled - likeliest) > 0:
        return None
    spread = math.hypot(row["episode/return_std"], row["evaluation/return_std"])
    is_large = gap > max(abs(sampled), abs(likeliest)) / 2
    if not (is_large and gap > 3 * spread / math.sqrt(row["evaluation/episodes"])):
        return None
    return (
        f"the policy returns {rounded(sampled, 3)} when its actions are sampled, and "
        f"{rounded(likeliest, 3)} with its likeliest action, so it relies on chance. Evaluate and "
        "export it with evaluation.deterministic=false, and pass deterministic=False to act."
    )
