"""`command=estimate`: a saved policy's return, from logs alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlkit.config.schema import Config
from rlkit.config.trust import MODEL_CODE
from rlkit.errors import ConfigError
from rlkit.estimation.estimator import Estimate, Estimator
from rlkit.estimation.intervals import Interval
from rlkit.execution.host import threads
from rlkit.inference.loading import Saved, open_asked
from rlkit.logs.logs import FEWEST_HELD_OUT, Logs
from rlkit.logs.reading import read_logs
from rlkit.logs.recorded import with_keys_of_a_recording
from rlkit.logs.summary import held_out_by, why_no_estimate
from rlkit.messages import logger
from rlkit.planning.logs import FINGERPRINT
from rlkit.planning.machine import probe_machine
from rlkit.plugins.commands import Invocation
from rlkit.tracking.run_dir import write_json

_FLATTERED = (
    "the policy was trained on these very episodes, which flatters it. Estimate from other logs, "
    f"or train with {FEWEST_HELD_OUT} episodes in data.holdout. env.horizon cuts long ones"
)


def estimate(invocation: Invocation) -> float | None:
    """Return the estimated return if it can be trusted, so that no other wins a search."""
    saved = open_asked(asked := invocation.config)
    config, name = saved.config_with(asked, invocation.keys, MODEL_CODE), saved.choose(asked.policy)
    if config.data.path is None:
        raise ConfigError("command=estimate needs data.path: the logs to estimate from.")
    logs, held_out = logs_for(saved, config, name, invocation.keys)
    episodes, source, doubt = np.ones(len(logs.lengths), bool), "episodes", None
    if held_out is not None:
        if held_out.any():
            episodes, source = held_out, "held-out episodes"
        else:
            doubt = _FLATTERED
    elif FINGERPRINT in saved.config.chosen:
        logger.info(
            "these are not the logs that the policy was trained on, so all episodes are "
            "used. Any that it has trained on may flatter it."
        )
    if why := why_no_estimate(logs, int(episodes.sum())):
        raise ConfigError(f"data.path={config.data.path} gives no estimate: {why}.")
    model, deterministic = saved.network(name, config), config.evaluation.deterministic
    if model.outcomes_read not in ([], ["reward"]):
        raise ConfigError("command=estimate: the policy reads env.info_keys, which logs lack.")
    with threads(1):  # its network is too small to share out
        estimator = Estimator(logs, episodes, config.estimate.gamma, config.fast_path)
        result = estimator.estimate(model, deterministic)
    result = replace(result, doubt=result.doubt or doubt)
    write_json(path := invocation.directory / "estimate.json", result.metrics())
    print(_in_words(result, source), f"Results: {path}", sep="\n")
    return None if result.doubt else result.policy.value


def logs_for(
    saved: Saved, config: Config, policy: str, named: Sequence[str]
) -> tuple[Logs, np.ndarray | None]:
    """Read logs for a policy. If they are those of its run, also return what that held out."""
    config = with_keys_of_a_recording(config, saved.env(policy), named)
    logs = read_logs(config, saved.env(policy), probe_machine("cpu").memory_bytes)
    are_its_own = saved.config.chosen.get(FINGERPRINT) == logs.fingerprint
    return logs, held_out_by(saved.config, logs) if are_its_own else None


def _in_words(result: Estimate, source: str) -> str:
    def line(name: str, interval: Interval) -> str:
        return f"  {name:<29} {interval.value:>10.5g}   ({interval.low:.5g} to {interval.high:.5g})"

    span = "of one step" if result.steps == 1 else f"over at most {result.steps:,} steps"
    discount = "" if result.gamma == 1 else f", discounted by {result.gamma:g} a step"
    has_weights = "Importance sampling" if result.weighted else "No importance sampling"
    lines = [
        f"Return {span}{discount}, from {result.episodes:,} {source}, with 95% intervals:",
        line("the logs themselves", result.logged),
        line("the policy", result.policy),
        *([line("by importance sampling alone", result.weighted)] if result.weighted else []),
        line("the gain", result.gain),
        f"{has_weights}: {result.about_importance}.",
    ]
    if result.doubt:
        return "\n".join([*lines, f"No estimate can be trusted: {result.doubt}."])
    verdict = "These episodes cannot tell whether the policy is better or worse than the logs."
    if result.gain.low > 0 or result.gain.high < 0:
        verdict = f"The policy is {'better' if result.gain.low > 0 else 'worse'} than the logs."
    covered = f"The logs cover the policy's action in {1 - result.uncovered:.0%} of the steps."
    return "\n".join([*lines, covered, verdict])
