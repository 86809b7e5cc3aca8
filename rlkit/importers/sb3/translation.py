"""An entry's algorithm as rlkit's keys, with Stable-Baselines3's defaults where it is silent."""

import math
from typing import Any

from rlkit.config.rules import integer, number, positive
from rlkit.config.schema import ROWS
from rlkit.errors import ConfigError
from rlkit.importers.experiment import Experiment
from rlkit.importers.sb3.env import take_env
from rlkit.importers.sb3.policy import take_policy
from rlkit.importers.sb3.settings import Settings

_ON_POLICY = {"max_grad_norm": 0.5, "ent_coef": 0.0, "vf_coef": 0.5}
_PPO = _ON_POLICY | {"learning_rate": 3e-4, "n_steps": 2048, "batch_size": 64, "n_epochs": 10}
_REPLAY = {"buffer_size": 10**6, "learning_starts": 100, "train_freq": 1, "batch_size": 256}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": _PPO,
    "ppo_lstm": _PPO | {"n_steps": 128, "batch_size": 128},
    "a2c": _ON_POLICY | {"learning_rate": 7e-4, "n_steps": 5},
    "dqn": _REPLAY
    | {"learning_rate": 1e-4, "train_freq": 4, "batch_size": 32, "max_grad_norm": 10},
    "sac": _REPLAY | {"learning_rate": 3e-4},
    "tqc": _REPLAY | {"learning_rate": 3e-4},
    "td3": _REPLAY | {"learning_rate": 1e-3},
    "ddpg": _REPLAY | {"learning_rate": 1e-3, "policy_delay": 1, "target_policy_noise": 0},
}
_LONGEST_CHUNK = 32


def translate(algorithm: str, env: str, given: dict[str, Any], entry: str) -> Experiment:
    if algorithm == "her":  # that file names each entry's algorithm, and has the goals' keys
        given = dict(given)
        algorithm = str(given.pop("model_class", algorithm))
        own = given.keys() & {"goal_selection_strategy", "n_sampled_goal"}
        given["replay_buffer_kwargs"] = {name: given.pop(name) for name in own}
        given["replay_buffer_class"] = "HerReplayBuffer"
    if algorithm not in _DEFAULTS:
        raise ConfigError(
            f"The entry is for {algorithm}, going by the file, and {', '.join(_DEFAULTS)} can be "
            "imported. To read it as one of those, give algorithm.name."
        )
    result = Experiment()
    theirs = Settings(_DEFAULTS[algorithm] | given, result)
    if entry != env:
        result.notes.append(f"The file has no entry for {env}, so this is its '{entry}' entry.")
    copies = take_env(env, theirs, result)
    steps = theirs.carry("n_timesteps", "stop.timesteps_total", 10**6)
    theirs.carry("gamma", "algorithm.gamma")
    theirs.carry("seed", "seed")
    result.values["optimizer.grad_clip"] = [None]
    theirs.carry("max_grad_norm", "optimizer.grad_clip")
    rate, decays = _scheduled(theirs.take("learning_rate"))
    result.set("optimizer.lr", "learning_rate", rate)
    result.put({"optimizer.schedule": "linear" if decays else "constant"})
    if theirs.carry("use_sde", "model.use_sde"):
        theirs.leave_out("SAC's first steps are never uniformly random", "use_sde_at_warmup")
    if algorithm in ("ppo", "ppo_lstm", "a2c"):
        _take_on_policy(algorithm, copies, theirs, result)
    else:
        _take_replay(algorithm, copies, steps, theirs, result)
    lasts = theirs.take("sde_sample_freq", -1, integer(-1, 10**9))
    if result.is_ever("model.use_sde"):  # their noise is also drawn again for each rollout
        per_copy = result.values["algorithm.train_batch_size"][0] // copies
        rollout = result.values.get("sampler.rollout_fragment_length", [per_copy])[0]
        result.put({"sampler.noise_steps": min(rollout, lasts if lasts > 0 else rollout)})
    take_policy(algorithm, theirs, result)
    theirs.close()
    result.drop_defaults()
    return result


def _scheduled(value: Any) -> tuple[Any, bool]:
    """Return the starting value, and whether it falls to 0."""
    decays = isinstance(value, str) and value.startswith("lin_")
    return (value.removeprefix("lin_") if decays else value), decays


def _take_on_policy(algorithm: str, copies: int, theirs: Settings, result: Experiment) -> None:
    steps = theirs.take("n_steps", rule=ROWS)
    size = result.set("algorithm.train_batch_size", "n_steps", steps * copies)[0]
    theirs.carry("ent_coef", "algorithm.entropy_coeff")
    theirs.carry("vf_coef", "algorithm.vf_loss_coeff")
    if theirs.carry("normalize_advantage", "algorithm.normalize_advantages", algorithm != "a2c"):
        result.notes.append("Advantages are standardised over the batch, not each minibatch.")
    if algorithm == "a2c":
        result.put({"optimizer.name": "rmsprop" if theirs.take("use_rms_prop", True) else "adam"})
        theirs.carry("rms_prop_eps", "optimizer.eps")
        if (gae_lambda := theirs.take("gae_lambda", 1)) == 1:
            result.put({"algorithm.name": "a2c"})
            return
        result.set("algorithm.gae_lambda", "gae_lambda", gae_lambda)
        result.put({"algorithm.num_sgd_iter": 1, "algorithm.sgd_minibatch_size": size})
        result.notes.append("A2C with GAE is one whole-batch step of PPO, which has its gradient.")
        return
    minibatch = min(theirs.take("batch_size", rule=ROWS), size)
    result.put({"algorithm.sgd_minibatch_size": minibatch})
    theirs.carry("n_epochs", "algorithm.num_sgd_iter")
    theirs.carry("gae_lambda", "algorithm.gae_lambda")
    for name, ours in (("clip_range", "clip_param"), ("clip_range_vf", "vf_clip_range")):
        limit, decays = _scheduled(theirs.take(name))
        if limit is not None and number().check(name, limit) >= 0:
            result.set(f"algorithm.{ours}", name, limit)
        if decays:
            result.notes.append(f"{name} stays at {limit}, and does not fall to 0.")
    if target := theirs.take("target_kl", None, positive(1e5).or_null()):
        result.put({"algorithm.target_kl": 1.5 * target})  # where theirs stops
        result.notes.append("target_kl is checked between epochs, not between minibatches.")
    if algorithm == "ppo_lstm":
        whole = math.gcd(steps, minibatch)
        length = max(n for n in range(1, _LONGEST_CHUNK + 1) if whole % n == 0)
        length = length if length > 4 else min(steps, _LONGEST_CHUNK)
        result.put({"model.max_seq_len": length})
        result.notes.append(f"Gradients go back through at most {length} steps.")


def _take_replay(
    algorithm: str, copies: int, steps: int, theirs: Settings, result: Experiment
) -> None:
    result.put({"algorithm.name": algorithm.replace("ddpg", "td3"), "optimizer.eps": 1e-8})
    size = theirs.carry("batch_size", "algorithm.train_batch_size")
    starts = theirs.carry("learning_starts", "algorithm.num_steps_sampled_before_learning_starts")
    theirs.carry("buffer_size", "algorithm.buffer_size")
    theirs.carry("n_steps", "algorithm.n_step")
    theirs.take("optimize_memory_usage")  # observations are always stored once
    every = theirs.take("train_freq")
    every, unit = every if isinstance(every, list) and len(every) == 2 else (every, "step")
    new = result.set("sampler.rollout_fragment_length", "train_freq", every)[0] * copies
    updates = theirs.take("gradient_steps", 1, integer(-1, 10**6))
    if unit == "episode":
        result.put({"batch_mode.name": "complete_episodes", "sampler.rollout_fragment_length": 1})
        new, updates = 1, -1 if updates < 0 else 0
        result.notes.append("Updates follow every episode, one for each of its steps.")
    updates = updates if updates > 0 else new
    result.set("algorithm.replay_ratio", "gradient_steps", updates * size / new)
    _take_buffer(theirs, result)
    if algorithm == "dqn":
        interval = theirs.take("target_update_interval", 10_000, ROWS)
        # Theirs counts env steps, and so copies at most once in a round.
        result.put({"algorithm.target_update_interval": round(max(1, interval / new) * updates)})
        result.put({"algorithm.double_q": False, "algorithm.dueling": False})
        result.set("algorithm.epsilon", "exploration_fraction", _epsilon(starts, steps, theirs))
        if theirs.take("tau", 1) != 1:
            result.lose("tau", "DQN's target network is copied whole")
        return
    theirs.carry("tau", "algorithm.tau")
    result.notes.append("The steps before learning starts are noisy, and not uniformly random.")
    if algorithm == "tqc":
        dropped = theirs.take("top_quantiles_to_drop_per_net", 2, integer(0, 1000))
        result.put({"algorithm.dropped_quantiles": dropped})
    if algorithm in ("sac", "tqc"):
        _take_sac(theirs, result)
    else:
        _take_td3(starts, theirs, result)


def _epsilon(starts: int, steps: int, theirs: Settings) -> list[list[float]]:
    """Return the points of the epsilon schedule, which stays at 1 until learning starts."""
    names = {"initial_eps": 1.0, "final_eps": 0.05, "fraction": 0.1}
    first, last, share = (
        theirs.take(f"exploration_{n}", x, number(0, 1)) for n, x in names.items()
    )
    end = max(1, round(share * steps))
    joins = round(first + (last - first) * min(1, starts / end), 6)
    return [
        *([[starts - 1, 1.0]] if starts > 0 else []),
        [starts, joins],
        *([[end, last]] if end > starts else []),
    ]


def _take_buffer(theirs: Settings, result: Experiment) -> None:
    options = theirs.section("replay_buffer_kwargs")
    if (kind := theirs.take("replay_buffer_class")) == "HerReplayBuffer":
        options.carry("goal_selection_strategy", "algorithm.hindsight", "future")
        options.carry("n_sampled_goal", "algorithm.hindsight_goals")
    elif kind:
        result.lose("replay_buffer_class", "rlkit has its own buffer")
    options.close()


def _take_sac(theirs: Settings, result: Experiment) -> None:
    theirs.carry("target_entropy", "algorithm.target_entropy")
    alpha = str(theirs.take("ent_coef", "auto"))
    result.set("algorithm.initial_alpha", "ent_coef", alpha.removeprefix("auto").strip("_") or 1)
    if not alpha.startswith("auto"):
        result.notes.append(f"ent_coef starts at {alpha}, and is then tuned.")
    if theirs.take("target_update_interval", 1) != 1:
        result.lose("target_update_interval", "SAC's targets move after every update")
    theirs.leave_out("SAC explores by sampling alone", "noise_type", "noise_std")


def _take_td3(starts: int, theirs: Settings, result: Experiment) -> None:
    for name, ours, rule in (
        ("policy_delay", "policy_delay", ROWS),
        ("target_policy_noise", "target_noise", number(0, 1e6)),
        ("target_noise_clip", "target_noise_clip", number(0, 1e6)),
    ):
        if (value := theirs.take(name, None, rule.or_null())) is not None:
            result.put({f"algorithm.{ours}": value})
    kind, noise = theirs.take("noise_type"), theirs.take("noise_std", 0)
    points = [*([[starts - 1, 1.0]] if starts > 0 else []), [starts, noise if kind else 0]]
    result.set("algorithm.action_noise", "noise_std", points)
    if kind not in (None, "normal"):
        result.notes.append(f"Action noise is drawn afresh for each step, and is not {kind}.")
