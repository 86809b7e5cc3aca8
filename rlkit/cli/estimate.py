"""`command=estimate`: a saved policy's return, from logs alone."""

import numpy as np

from rlkit.config.trust import MODEL_CODE
from rlkit.errors import ConfigError
from rlkit.estimation.estimator import Estimate, Estimator, Interval
from rlkit.execution.threads import threads
from rlkit.inference.loading import open_saved
from rlkit.logs.reading import read_logs
from rlkit.logs.recorded import with_keys_of_a_recording
from rlkit.logs.summary import held_out_by, why_no_estimate
from rlkit.messages import logger
from rlkit.planning.logs import FINGERPRINT
from rlkit.planning.machine import probe_machine
from rlkit.plugins.commands import Invocation
from rlkit.tracking.run_dir import write_json

_NAMES = {"weighted": "weighted importance sampling", "doubly_robust": "doubly robust"}


def estimate(invocation: Invocation) -> float:
    asked = invocation.config
    if asked.checkpoint is None:
        raise ConfigError("command=estimate needs checkpoint=RUN_DIR, or a checkpoint file.")
    saved = open_saved(asked.checkpoint, asked)
    config, name = saved.config_with(asked, invocation.keys, MODEL_CODE), saved.choose(asked.policy)
    if config.data.path is None:
        raise ConfigError("command=estimate needs data.path: the logs to estimate from.")
    config = with_keys_of_a_recording(config, saved.env(name), invocation.keys)
    logs = read_logs(config, saved.env(name), probe_machine("cpu").memory_bytes)
    episodes, source = np.ones(len(logs.lengths), bool), "episodes"
    if saved.config.chosen.get(FINGERPRINT) == logs.fingerprint:
        if (held_out := held_out_by(saved.config, logs)).any():
            episodes, source = held_out, "held-out episodes"
        else:
            logger.warning("the policy was trained on all of these episodes, which may flatter it.")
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
    write_json(path := invocation.directory / "estimate.json", result.metrics())
    print(_in_words(result, source), f"Results: {path}", sep="\n")
    return result.fitted_q.value


def _in_words(result: Estimate, source: str) -> str:
    def line(name: str, interval: Interval) -> str:
        return f"  {name:<29} {interval.value:>10.5g}   ({interval.low:.5g} to {interval.high:.5g})"

    unit = "Return" if result.gamma == 1 else f"Return, discounted by {result.gamma:g} a step,"
    has_weights = "Importance sampling" if result.importance else "No importance sampling"
    lines = [
        f"{unit} from {result.episodes:,} {source}, with 95% intervals:",
        line("the logs themselves", result.logged),
        line("fitted Q evaluation", result.fitted_q),
        *(line(_NAMES[name], interval) for name, interval in result.importance.items()),
        f"{has_weights}: {result.about_importance}.",
    ]
    if result.doubt:
        lines.append(f"No estimate can be trusted: {result.doubt}.")
    else:
        lines.append(
            f"The logs cover the policy's action in {1 - result.uncovered:.0%} of the steps."
        )
    return "\n".join(lines)
