"""RLlib's settings as rlkit's."""

from functools import partial
from typing import Any

from rlkit.config.foreign_names import NO_EQUIVALENT, RLLIB_NAMES
from rlkit.config.rules import RejectedError, integer, spell
from rlkit.errors import ConfigError
from rlkit.importers.env_ids import env_id
from rlkit.importers.experiment import Experiment
from rlkit.importers.rllib.agents import take_agents
from rlkit.importers.rllib.algorithms import (
    DEFAULTS_OF_RLLIB,
    OUR_NAMES,
    count_in_updates,
    spell_out,
    take_algorithm,
)
from rlkit.importers.rllib.reading import flattened
from rlkit.importers.rllib.values import CONVERSIONS, changes_learning
from rlkit.planning.algorithm import AlgorithmSpec
from rlkit.plugins.registry import Registry

_FRAGMENT = "sampler.rollout_fragment_length"
# What each comes to when it is false.
_SWITCHES = {"use_gae": ("lambda_", 1.0), "use_kl_loss": ("kl_coeff", 0.0)}
_SCHEDULES = {"lr": "lr_schedule", "entropy_coeff": "entropy_coeff_schedule"}
# A whole config has the keys of both API stacks, by whether the new one is on.
_NOT_READ_BY_STACK: dict[Any, tuple[str, ...]] = {
    True: ("optimization", "policy_model_config", "q_model_config"),
    False: ("_train_batch_size_per_learner", "actor_lr", "critic_lr", "alpha_lr"),
}


def translate(given: dict[str, Any]) -> Experiment:
    theirs, result = _without_blanks(given), Experiment()
    algorithm = take_algorithm(theirs, result)
    defaults = DEFAULTS_OF_RLLIB[algorithm] | {
        "algorithm.name": OUR_NAMES.get(algorithm, algorithm)
    }
    per_learner = any(name in theirs for name in RLLIB_NAMES["algorithm.train_batch_size"][:2])
    _take_env(theirs, result)
    take_agents(theirs, result, partial(_of_a_policy, algorithm))
    spell_out(algorithm, theirs, result)
    if algorithm == "appo" and given.get("use_kl_loss"):
        result.lose("use_kl_loss", "appo has no KL penalty")
    _take_keys(algorithm, theirs, result)
    _settle_critic_rate(theirs, defaults, result)
    _multiply_by_learners(theirs, per_learner, defaults, result)
    _preprocess_atari(given, result)
    _note_differences(given, result)
    if theirs.get("evaluation_duration_unit") == "timesteps":
        result.values.pop("evaluation.episodes", None)
        result.left_out["evaluation_duration"] = "rlkit evaluates whole episodes"
    result.values = {key: [value] for key, value in defaults.items()} | result.values
    if algorithm in ("dqn", "sac") and result.values.get(_FRAGMENT, ["auto"]) == ["auto"]:
        result.values[_FRAGMENT] = result.values.get("algorithm.n_step", [1])[:1]
    if algorithm == "dqn":
        interval = _each(theirs.pop("target_network_update_freq", 500))
        rule = integer(0, 10**9)
        count_in_updates([rule.check("target_network_update_freq", x) for x in interval], result)
    _leave_out(theirs, result)
    _drop_idle(result)
    return result


def _without_blanks(given: dict[str, Any]) -> dict[str, Any]:
    """RLlib writes null for a key that is unset, and -1 for one that it has renamed."""
    theirs = {
        key: value
        for key, value in given.items()
        if value is not None and (value not in (-1, "-1") or key.startswith("stop."))
    }
    for key in _NOT_READ_BY_STACK.get(given.get("enable_rl_module_and_learner"), ()):
        theirs.pop(key, None)
    if "model.fcnet_activation" in given:  # there, null is no activation
        theirs.setdefault("model.fcnet_activation", "linear")
    for key, schedule in _SCHEDULES.items():
        if isinstance(theirs.get(key), list):  # newer versions put a schedule in the key itself
            theirs[schedule] = theirs.pop(key)
    for switch, (key, value) in _SWITCHES.items():
        if theirs.pop(switch, True) is False:
            theirs[key] = value
    if "model.lstm_use_prev_action_reward" in theirs:
        both = theirs.pop("model.lstm_use_prev_action_reward")
        theirs |= {f"model.lstm_use_prev_{what}": both for what in ("action", "reward")}
    return theirs


def _settle_critic_rate(
    theirs: dict[str, Any], defaults: dict[str, Any], result: Experiment
) -> None:
    """SAC has a rate for the actor, one for the critics and one for the temperature."""
    if defaults["algorithm.name"] != "sac":
        return
    actor = result.values.get("optimizer.lr", [defaults["optimizer.lr"]])
    if result.values.setdefault("optimizer.critic_lr", [defaults["optimizer.lr"]]) == actor:
        del result.values["optimizer.critic_lr"]
    for name in theirs.keys() & {"alpha_lr", "optimization.entropy_learning_rate"}:
        if _each(theirs.pop(name)) != actor:
            result.lose(name, "the temperature learns at the actor's rate")


def _of_a_policy(algorithm: str, changes: dict[str, Any]) -> Experiment:
    theirs, result = _without_blanks(flattened(changes)), Experiment()
    _take_keys(algorithm, theirs, result)
    _leave_out(theirs, result)
    return result


def _take_keys(algorithm: str, theirs: dict[str, Any], result: Experiment) -> None:
    registry, our_name = Registry(()), OUR_NAMES.get(algorithm, algorithm)
    spec: AlgorithmSpec = registry.load("algorithms", our_name, "run").spec
    spec = spec.with_heads(registry.heads(spec.policy))
    for ours, names in RLLIB_NAMES.items():
        section, _, name = ours.partition(".")
        if section != "algorithm" or spec.reads(name):
            _take(ours, [name for name in names if name in theirs], theirs, result)


def _leave_out(theirs: dict[str, Any], result: Experiment) -> None:
    for key in theirs:
        why = NO_EQUIVALENT.get(key.rpartition(".")[2], "rlkit has no such setting")
        result.left_out[key] = why
        if changes_learning(key, theirs[key]):
            result.lost.append(key)


def _preprocess_atari(given: dict[str, Any], result: Experiment) -> None:
    """Add the Atari preprocessing that RLlib does in its own wrappers."""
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


def _note_differences(given: dict[str, Any], result: Experiment) -> None:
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


def _take_env(theirs: dict[str, Any], result: Experiment) -> None:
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


def _take(ours: str, present: list[str], theirs: dict[str, Any], result: Experiment) -> None:
    if not present:
        return
    (name, value), *older = [(name, theirs.pop(name)) for name in present]
    if ours == "device":  # GPUs may be asked for under either name
        value, older = next(filter(None, [value, *dict(older).values()]), 0), []
    for old_name, old_value in older:
        if old_value != value:
            result.left_out[old_name] = f"the file also has {name}, which wins"
    result.set(ours, name, *map(CONVERSIONS.get(ours, lambda same: same), _each(value)))
    if ours == "algorithm.vf_loss_cap":
        result.notes.append(
            f"vf_clip_param is {ours}. Rewards in the hundreds learn badly under it."
        )
    if ours == "model.custom_model":
        result.notes.append(
            f"model.custom_model={spell(value)} has to be ported: see docs/models.md."
        )


def _multiply_by_learners(
    theirs: dict[str, Any], per_learner: bool, defaults: dict[str, Any], result: Experiment
) -> None:
    if not per_learner:
        return
    try:
        learners = integer(0, 10**6).convert(theirs.pop("num_learners", 0))
    except RejectedError:
        raise ConfigError("num_learners sets the batch size: give one whole number.") from None
    if learners > 1:
        for key in defaults.keys() & {"algorithm.train_batch_size", "algorithm.sgd_minibatch_size"}:
            sizes = result.values.get(key, [defaults[key]])
            result.values[key] = [size * learners for size in sizes]
        result.notes.append(
            f"Batch sizes are totals here, so they are {learners} times the file's."
        )


def _drop_idle(result: Experiment) -> None:
    """Drop the keys that have no effect, since a full config sets every key."""
    is_ever = result.is_ever
    idle = {
        "model.lstm_": not is_ever("model.use_lstm"),
        "model.attention_": not is_ever("model.use_attention"),
        "model.max_seq_len": not any(
            map(is_ever, ("model.use_lstm", "model.use_attention", "model.custom_model"))
        ),
        "model.burn_in": not any(map(is_ever, ("model.use_lstm", "model.use_attention"))),
        "algorithm.prioritized_replay_": not is_ever("algorithm.prioritized_replay"),
        "model.vf_share_layers": result.values["algorithm.name"][0] in ("dqn", "sac"),
        "algorithm.kl_target": not is_ever("algorithm.kl_coeff"),
        "optimizer.lr": is_ever("optimizer.schedule"),
        "evaluation.episodes": not is_ever("evaluation.every_iterations"),
    }
    prefixes = tuple(prefix for prefix, unread in idle.items() if unread)
    result.values = {key: x for key, x in result.values.items() if not key.startswith(prefixes)}
    result.drop_defaults()
