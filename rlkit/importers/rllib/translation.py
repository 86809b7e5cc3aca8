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
# A params.json does not name its algorithm. Each of these keys belongs to one.
_SIGNS = {
    "SAC": ("twin_q", "target_entropy", "initial_alpha", "q_model_config"),
    "DDPG or TD3": ("policy_delay", "actor_hiddens", "smooth_target_policy"),
    "DQN": ("double_q", "dueling", "num_atoms", "noisy"),
    "IMPALA or APPO": ("vtrace", "vtrace_clip_rho_threshold", "learner_queue_size"),
    "MARWIL or BC": ("bc_logstd_coeff", "moving_average_sqd_adv_norm_start"),
    "A2C": ("microbatch_size",),
    "an algorithm with replay": (
        "target_network_update_freq",
        "replay_buffer_config",
        "buffer_size",
    ),
}
_SIGNS_OF_PPO = {"clip_param", "kl_coeff", "vf_clip_param", "sgd_minibatch_size"}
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
    result = Translation()
    _require_ppo(theirs, result)
    if "model.fcnet_activation" in given:  # there, null is no activation
        theirs.setdefault("model.fcnet_activation", "linear")
    for key, schedule in _SCHEDULES.items():
        if isinstance(theirs.get(key), list):  # newer versions put a schedule in the key itself
            theirs[schedule] = theirs.pop(key)
    per_learner = any(name in theirs for name in RLLIB_NAMES["algorithm.train_batch_size"][:2])
    _take_env(theirs, result)
    for ours, names in RLLIB_NAMES.items():
        _take(ours, [name for name in names if name in theirs], theirs, result)
    _multiply_by_learners(theirs, per_learner, result)
    _preprocess_atari(given, result)
    _note_differences(given, result)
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


def _require_ppo(theirs: dict[str, Any], result: Translation) -> None:
    if "run" in theirs:
        if (algorithm := str(theirs.pop("run"))).upper() != "PPO":
            raise ConfigError(f"The file has run: {algorithm}, and only PPO can be imported.")
        return
    for algorithm, signs in _SIGNS.items():
        if found := [key for key in signs if theirs.get(key, {}) != {}]:
            raise ConfigError(
                f"The file has {found[0]}, so it is for {algorithm}, and only PPO can be imported. "
                "If it is for PPO after all, add run: PPO."
            )
    if not _SIGNS_OF_PPO & theirs.keys():
        result.notes.append("The file does not say which algorithm it is for. PPO is assumed.")


def _preprocess_atari(given: dict[str, Any], result: Translation) -> None:
    """What RLlib does to these games in wrappers of its own."""
    if "env.vectorize" not in result.values:
        return
    grid = [{"reward_clipping": False} | each for each in result.values.get("env.kwargs", [{}])]
    for kwargs in grid:
        if kwargs.get("frameskip") == 1:
            kwargs["frameskip"] = 4
            result.notes.append("frameskip is 4: given 1, RLlib skips 4 frames in its own wrapper.")
        if "NoFrameskip" in str(given["env"]):
            kwargs.setdefault("repeat_action_probability", 0.0)
    result.values["env.kwargs"] = grid
    result.values.setdefault("env.clip_reward", [1])
    result.notes.append("RLlib ends an episode at each lost life. Here it ends with the game.")


def _note_differences(given: dict[str, Any], result: Translation) -> None:
    if given.get("clip_rewards") is True and "env.vectorize" not in result.values:
        result.notes.append("clip_rewards: RLlib takes each reward's sign, and this clips it at 1.")
    activation = given.get("model.post_fcnet_activation") or "relu"
    if result.is_ever("model.post_fcnet_hiddens") and result.values.get(
        "model.fcnet_activation"
    ) != [activation]:
        result.notes.append(
            f"post_fcnet_hiddens use model.fcnet_activation here, not {activation}."
        )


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
            result.left_out[old_name] = f"the file also has {name}, which wins"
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
