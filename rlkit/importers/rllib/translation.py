"""RLlib's settings as rlkit's."""

from dataclasses import dataclass, field
from typing import Any

from rlkit.config.keys import DEFAULTS, KEYS, value_of
from rlkit.config.rllib_names import NO_EQUIVALENT, RLLIB_NAMES
from rlkit.config.rules import RejectedError, integer, spell
from rlkit.errors import ConfigError
from rlkit.importers.rllib.values import CONVERSIONS, env_id

# RLlib's PPO defaults, where they differ from ours.
DEFAULTS_OF_RLLIB: dict[str, Any] = {
    "env.normalize_reward": False,
    "sampler.num_workers": 2,
    "sampler.num_envs_per_worker": 1,
    "model.fcnet_hiddens": [256, 256],
    "model.lstm_cell_size": 256,
    "optimizer.lr": 5e-5,
    "optimizer.grad_clip": None,
    "optimizer.eps": 1e-8,
    "algorithm.train_batch_size": 4000,
    "algorithm.sgd_minibatch_size": 128,
    "algorithm.num_sgd_iter": 30,
    "algorithm.gae_lambda": 1.0,
    "algorithm.clip_param": 0.3,
    "algorithm.vf_loss_coeff": 1.0,
    "algorithm.kl_coeff": 0.2,
}
_SCHEDULES = {"lr": "lr_schedule", "entropy_coeff": "entropy_coeff_schedule"}


@dataclass
class Translation:
    values: dict[str, list[Any]] = field(default_factory=dict)
    """For each of our keys, one value, or several from a grid search."""
    left_out: dict[str, str] = field(default_factory=dict)
    """RLlib's keys, and why."""
    notes: list[str] = field(default_factory=list)

    def is_ever(self, key: str) -> bool:
        return any(self.values.get(key, ()))


def translate(given: dict[str, Any]) -> Translation:
    # RLlib writes null for a key that is unset, and -1 for one that it has renamed.
    theirs = {
        key: value
        for key, value in given.items()
        if value is not None and (value not in (-1, "-1") or key.startswith("stop."))
    }
    if (algorithm := str(theirs.pop("run", "PPO"))).upper() != "PPO":
        raise ConfigError(f"The file has run: {algorithm}, and only PPO can be imported.")
    for key, schedule in _SCHEDULES.items():
        if isinstance(theirs.get(key), list):  # newer versions put a schedule in the key itself
            theirs[schedule] = theirs.pop(key)
    per_learner = any(name in theirs for name in RLLIB_NAMES["algorithm.train_batch_size"][:2])
    result = Translation()
    _take_env(theirs, result)
    for ours, names in RLLIB_NAMES.items():
        _take(ours, [name for name in names if name in theirs], theirs, result)
    _multiply_by_learners(theirs, per_learner, result)
    if theirs.get("evaluation_duration_unit") == "timesteps":
        result.values.pop("evaluation.episodes", None)
        result.left_out["evaluation_duration"] = "rlkit evaluates whole episodes"
    for key in theirs:
        result.left_out[key] = NO_EQUIVALENT.get(
            key.rpartition(".")[2], "rlkit has no such setting"
        )
    for key, default in DEFAULTS_OF_RLLIB.items():
        result.values.setdefault(key, [default])
    _drop_idle(result)
    return result


def _each(value: Any) -> list[Any]:
    grid = value.get("grid_search") if isinstance(value, dict) else None
    return grid if isinstance(grid, list) and grid else [value]


def _take_env(theirs: dict[str, Any], result: Translation) -> None:
    if "env" not in theirs:
        raise ConfigError("The file names no env. Is it an RLlib experiment, or its params.json?")
    ids = [
        env_id(str(name).removeprefix("<class '").removesuffix("'>"))
        for name in _each(theirs.pop("env"))
    ]
    result.values["env.id"] = [name for name, _ in ids]
    result.notes += [f"env.id={name}: {note}." for name, note in ids if note]
    if all(name.startswith("ale_py:") for name, _ in ids):
        result.values["env.vectorize"] = ["native"]


def _take(ours: str, present: list[str], theirs: dict[str, Any], result: Translation) -> None:
    if not present:
        return
    (name, value), *older = [(name, theirs.pop(name)) for name in present]
    if ours == "device":  # GPUs may be asked for under either name
        value, older = next(filter(None, [value, *dict(older).values()]), 0), []
    for old_name, old_value in older:
        if old_value != value:
            result.left_out[old_name] = f"the file also has {name}, its newer name, which wins"
    rule, convert = KEYS[ours].metadata["rule"], CONVERSIONS.get(ours, lambda same: same)
    try:
        result.values[ours] = [rule.convert(convert(each)) for each in _each(value)]
    except RejectedError as hint:
        raise ConfigError(
            f"{name}: {spell(value)} cannot become {ours}, which takes {rule.expects}.{hint} "
            "Change it in the file, or remove it."
        ) from None
    if ours == "model.custom_model":
        result.notes.append(
            f"model.custom_model={spell(value)} has to be ported: see docs/models.md."
        )


def _multiply_by_learners(theirs: dict[str, Any], per_learner: bool, result: Translation) -> None:
    if not per_learner:
        return
    try:
        learners = integer(0, 10**6).convert(theirs.pop("num_learners", 0))
    except RejectedError:
        raise ConfigError("num_learners sets the batch size: give one whole number.") from None
    if learners > 1:
        for key in ("algorithm.train_batch_size", "algorithm.sgd_minibatch_size"):
            sizes = result.values.get(key, [DEFAULTS_OF_RLLIB[key]])
            result.values[key] = [size * learners for size in sizes]
        result.notes.append(
            f"Batch sizes are totals here, so they are {learners} times the file's."
        )


def _drop_idle(result: Translation) -> None:
    """A full config sets every key. Keep those that say something."""
    is_ever = result.is_ever
    idle = {
        "model.lstm_": not is_ever("model.use_lstm"),
        "model.attention_": not is_ever("model.use_attention"),
        "model.max_seq_len": not any(
            map(is_ever, ("model.use_lstm", "model.use_attention", "model.custom_model"))
        ),
        "algorithm.kl_target": not is_ever("algorithm.kl_coeff"),
        "optimizer.lr": is_ever("optimizer.schedule"),
        "evaluation.episodes": not is_ever("evaluation.every_iterations"),
    }
    prefixes = tuple(prefix for prefix, unread in idle.items() if unread)
    result.values = {
        key: values
        for key, values in result.values.items()
        if key == "env.id" or not (key.startswith(prefixes) or values == [value_of(DEFAULTS, key)])
    }
