"""Which of RLlib's algorithms a config is for, and what is particular to each."""

from typing import Any

from rlkit.config.foreign_names import RLLIB_NAMES
from rlkit.errors import ConfigError
from rlkit.importers.experiment import Experiment

# RLlib's defaults, where they differ from ours.
_ALWAYS = {
    "env.normalize_reward": False,
    "sampler.num_envs_per_worker": 1,
    "model.fcnet_hiddens": [256, 256],
    "model.lstm_cell_size": 256,
    "optimizer.grad_clip": None,
    "optimizer.eps": 1e-8,
}
_REPLAY = _ALWAYS | {"algorithm.prioritized_replay": True, "model.burn_in": 0}
_VTRACE = _ALWAYS | {
    "sampler.num_workers": 2,
    "sampler.overlap": True,
    "sampler.rollout_fragment_length": 50,
    "optimizer.grad_clip": 40,
    "algorithm.train_batch_size": 500,
    "algorithm.num_sgd_iter": 1,
    "algorithm.gae_lambda": 1.0,
    "algorithm.entropy_coeff": 0.01,
    "algorithm.normalize_advantages": False,
}
OUR_NAMES = {"impala": "appo"}
DEFAULTS_OF_RLLIB: dict[str, dict[str, Any]] = {
    "appo": _VTRACE | {"algorithm.clip_param": 0.4},
    "impala": _VTRACE | {"algorithm.clip_param": 1e9},
    "ppo": _ALWAYS
    | {
        "sampler.num_workers": 2,
        "optimizer.lr": 5e-5,
        "algorithm.train_batch_size": 4000,
        "algorithm.sgd_minibatch_size": 128,
        "algorithm.num_sgd_iter": 30,
        "algorithm.gae_lambda": 1.0,
        "algorithm.clip_param": 0.3,
        "algorithm.vf_loss_coeff": 1.0,
        "algorithm.kl_coeff": 0.2,
    },
    "a2c": _ALWAYS
    | {
        "sampler.num_workers": 2,
        "optimizer.lr": 1e-4,
        "optimizer.grad_clip": 40,
        "algorithm.train_batch_size": 32,
        "algorithm.entropy_coeff": 0.01,
        "algorithm.normalize_advantages": False,
    },
    "dqn": _REPLAY
    | {
        "model.post_fcnet_hiddens": [256],
        "optimizer.grad_clip": 40,
        "algorithm.train_batch_size": 32,
        "algorithm.buffer_size": 50_000,
    },
    "sac": _REPLAY
    | {
        "model.fcnet_activation": "relu",
        "optimizer.lr": 3e-4,
        "algorithm.train_batch_size": 256,
        "algorithm.buffer_size": 10**6,
        "algorithm.num_steps_sampled_before_learning_starts": 1500,
        "algorithm.steps_per_iteration": 100,
    },
}
# A params.json does not name its algorithm. Each of these keys belongs to one.
_SIGNS = {
    "DDPG or TD3": ("policy_delay", "actor_hiddens", "smooth_target_policy"),
    "CQL": ("bc_iters", "min_q_weight"),
    "SAC": ("twin_q", "target_entropy", "initial_alpha", "q_model_config", "Q_model"),
    "DQN": ("double_q", "dueling", "num_atoms", "noisy"),
    "IMPALA": ("vtrace", "vtrace_clip_rho_threshold", "learner_queue_size"),
    "MARWIL or BC": ("bc_logstd_coeff", "moving_average_sqd_adv_norm_start"),
    "A2C": ("microbatch_size",),
    "an algorithm with replay": (
        "target_network_update_freq",
        "replay_buffer_config",
        "buffer_size",
    ),
}
_SIGNS_OF_PPO = {"clip_param", "kl_coeff", "vf_clip_param", "sgd_minibatch_size"}
_OLDER_MODEL_KEYS = {"hidden_layer_sizes": "fcnet_hiddens", "hidden_activation": "fcnet_activation"}
_IMPORTED = "only PPO, APPO, IMPALA, A2C, DQN and SAC can be imported"


def take_algorithm(theirs: dict[str, Any], result: Experiment) -> str:
    if "run" in theirs:
        if (algorithm := str(theirs.pop("run"))).lower() not in DEFAULTS_OF_RLLIB:
            raise ConfigError(f"The file has run: {algorithm}, and {_IMPORTED}.")
        return algorithm.lower()
    for algorithm, signs in _SIGNS.items():
        if found := [key for key in signs if theirs.get(key, {}) != {}]:
            if algorithm == "IMPALA" and "clip_param" in theirs:
                return "appo"
            if algorithm.lower() in DEFAULTS_OF_RLLIB:
                return algorithm.lower()
            raise ConfigError(
                f"The file has {found[0]}, so it is for {algorithm}, and {_IMPORTED}. If it is "
                "for one of those after all, add run: NAME."
            )
    if not _SIGNS_OF_PPO & theirs.keys():
        result.notes.append("The file does not say which algorithm it is for. PPO is assumed.")
    return "ppo"


def spell_out(algorithm: str, theirs: dict[str, Any], result: Experiment) -> None:
    """Turn the sections and the switches of its own into plain keys."""
    if algorithm == "a2c":
        result.notes.append("A2C's loss is a mean over the rows, and its value loss has no 1/2.")
    if algorithm in ("appo", "impala"):
        _spell_vtrace(algorithm, theirs, result)
    if algorithm not in ("dqn", "sac"):
        return
    for name in ("replay_buffer_config", "exploration_config", "optimization"):
        if isinstance(theirs.get(name), dict):
            theirs |= {f"{name}.{key}": x for key, x in theirs.pop(name).items() if x is not None}
    if kind := theirs.pop("replay_buffer_config.type", None):
        theirs["prioritized_replay"] = "Prioritized" in str(kind)
    if algorithm == "dqn":
        _spell_epsilon(theirs)
        return
    policy = theirs.pop("policy_model_config", None) or theirs.pop("policy_model", {})
    critic = theirs.pop("q_model_config", None) or theirs.pop("Q_model", {})
    if not (isinstance(policy, dict) and isinstance(critic, dict)):
        raise ConfigError("policy_model_config and q_model_config should hold keys and values.")
    for key, value in (critic | policy).items():
        theirs |= {f"model.{_OLDER_MODEL_KEYS.get(key, key)}": value} if value else {}
    if any(policy.get(key, value) != value for key, value in critic.items()):
        result.lose("q_model_config", "the critics have the policy's layers")


def _spell_vtrace(algorithm: str, theirs: dict[str, Any], result: Experiment) -> None:
    """Translate APPO's and IMPALA's keys.

    The notes go first, since the libraries differ most here.
    """
    differences = [
        f"{algorithm.upper()} becomes algorithm=appo. Batches are exact and lag by one update, "
        "where RLlib's come from a queue and lag by any number.",
        "Each batch is trained on once, with no replay and no circular buffer. The loss is a mean "
        "over the rows, and its value loss has no 1/2.",
        "The ratio is clipped against the policy at the start of each batch, not a target network."
        if algorithm == "appo"
        else "The ratio is not clipped, so with one epoch the update is IMPALA's.",
    ]
    result.notes[:0] = differences
    if not theirs.keys() & {"sgd_minibatch_size", "minibatch_size"}:
        names = RLLIB_NAMES["algorithm.train_batch_size"]
        sizes = next((theirs[name] for name in names if name in theirs), 500)
        result.put({"algorithm.sgd_minibatch_size": sizes if isinstance(sizes, int) else 10**9})
    rho = theirs.pop("vtrace_clip_rho_threshold", 1.0)
    if not isinstance(rho, int | float):
        raise ConfigError("vtrace_clip_rho_threshold should be one number.")
    result.put({"algorithm.vtrace_rho_clip": rho} if rho != 1 else {})
    if theirs.pop("vtrace_clip_pg_rho_threshold", 1.0) != rho:
        result.lose("vtrace_clip_pg_rho_threshold", "one threshold serves values and the policy")
    if not theirs.pop("vtrace", True):
        result.lose("vtrace", "appo always uses V-trace. Use run: PPO")
    if theirs.pop("replay_proportion", 0):
        result.lose("replay_proportion", "appo has no replay")
    if (optimizer := theirs.pop("opt_type", "adam")) != "adam":
        result.lose("opt_type", f"set optimizer={optimizer} and its keys yourself")
    for idle in ("kl_coeff", "kl_target", "target_network_update_freq", "tau"):
        theirs.pop(idle, None)


def _spell_epsilon(theirs: dict[str, Any]) -> None:
    if "exploration_final_eps" in theirs or "exploration_fraction" in theirs:  # before Ray 0.8.2
        steps = theirs.pop("exploration_fraction", 0.1) * theirs.pop(
            "schedule_max_timesteps", 10**5
        )
        first, last = (
            theirs.pop("exploration_initial_eps", 1.0),
            theirs.pop("exploration_final_eps", 0.02),
        )
        theirs["epsilon"] = [[0, first], [max(1, round(steps)), last]]
    names = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10_000}
    if "epsilon" not in theirs and any(f"exploration_config.{name}" in theirs for name in names):
        first, last, steps = (theirs.pop(f"exploration_config.{n}", x) for n, x in names.items())
        theirs["epsilon"] = [[0, first], [steps, last]]
    if theirs.get("noisy") is True:  # its epsilon of 0 relies on the noise
        theirs.pop("epsilon", None)
    if theirs.get("exploration_config.type") == "EpsilonGreedy":
        del theirs["exploration_config.type"]


def count_in_updates(interval: Any, result: Experiment) -> None:
    """RLlib's interval between copies to the target network is in env steps."""

    def first(key: str) -> Any:
        return result.values.get(key, ["auto"])[0]

    copies = max(1, result.values.get("sampler.num_workers", [0])[0])
    copies *= first("sampler.num_envs_per_worker")
    if (ratio := first("algorithm.replay_ratio")) == "auto":
        per_step = 1 / (copies * first("sampler.rollout_fragment_length"))
    else:
        per_step = ratio / first("algorithm.train_batch_size")
    result.values["algorithm.target_update_interval"] = [
        max(1, round(steps * per_step)) for steps in interval
    ]
