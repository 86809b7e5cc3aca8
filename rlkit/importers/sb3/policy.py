"""An entry's `policy` and `policy_kwargs`."""

from typing import Any

from rlkit.config.foreign_names import SB3_ACTIVATIONS
from rlkit.config.rules import integer
from rlkit.config.schema import LAYERS
from rlkit.errors import ConfigError
from rlkit.importers.experiment import Experiment
from rlkit.importers.sb3.settings import Settings

_WIDTHS = {"sac": [256, 256], "tqc": [256, 256], "td3": [400, 300], "ddpg": [400, 300]}
_STAND_INS = {"GELU": "silu", "Mish": "silu", "SELU": "elu"}
_OPTIMIZERS = {"Adam", "AdamW", "SGD", "RMSprop"}


def take_policy(algorithm: str, theirs: Settings, result: Experiment) -> None:
    policy, options = str(theirs.take("policy", "MlpPolicy")), theirs.section("policy_kwargs")
    if not policy.startswith(("Mlp", "Cnn", "MultiInput")):
        raise ConfigError(f"policy: {policy} is a class of its own. Port it: see docs/models.md.")
    is_cnn, has_lstm = policy.startswith("Cnn"), algorithm == "ppo_lstm"
    is_actor_critic = algorithm in ("ppo", "ppo_lstm", "a2c")
    usual = [256, 256] if is_cnn else _WIDTHS.get(algorithm, [64, 64])
    widths = _widths(options, [] if is_cnn and algorithm not in _WIDTHS else usual, result)
    activation = _activation(options, "Tanh" if is_actor_critic else "ReLU", result)
    layers = {"model.fcnet_hiddens": widths}
    if is_cnn:
        extractor = options.section("features_extractor_kwargs")
        layers = {"model.fcnet_hiddens": [extractor.take("features_dim", 512, integer(1, 16_384))]}
        extractor.close()
        if widths and activation != "relu":
            result.notes.append(f"The layer after the convolutions has {activation}, not relu.")
        activation = activation if widths else "relu"
    elif has_lstm:
        layers = {"model.fcnet_hiddens": []}
    layers |= {"model.post_fcnet_hiddens": widths} if is_cnn or has_lstm else {}
    result.put(layers | {"model.fcnet_activation": activation})
    if is_actor_critic:
        _take_towers(is_cnn, has_lstm, widths, options, result)
    else:
        if result.is_ever("model.use_sde"):
            options.carry("log_std_init", "model.log_std_init", -3)
        options.take("log_std_init")  # without gSDE they do not read it either
        _take_critics(algorithm, options, result)
    _take_optimizer(options, result)
    options.leave_out("deviations are always the exponential of their parameters", "use_expln")
    options.leave_out("it has to be ported: see docs/models.md", "features_extractor_class")
    options.close()


def _widths(options: Settings, default: list[int], result: Experiment) -> Any:
    given = options.take("net_arch", default)
    if isinstance(given, list) and len(given) == 1 and isinstance(given[0], dict):
        given = given[0]  # as before version 1.8
    if isinstance(given, dict):
        if given.get("vf", given.get("qf", [])) != given.get("pi", []):
            result.notes.append("net_arch: the critic gets the policy's widths.")
        given = given.get("pi", [])
    return list(LAYERS.check("policy_kwargs.net_arch", given))


def _activation(options: Settings, default: str, result: Experiment) -> str:
    if (name := str(options.take("activation_fn", default))) in SB3_ACTIVATIONS:
        return SB3_ACTIVATIONS[name]
    result.notes.append(f"The activation is {_STAND_INS.get(name, 'relu')}, and not {name}.")
    return _STAND_INS.get(name, "relu")


def _take_towers(
    is_cnn: bool, has_lstm: bool, widths: list[int], options: Settings, result: Experiment
) -> None:
    if options.carry("log_std_init", "model.log_std_init"):
        result.notes.append("log_std_init is of actions scaled to [-1, 1], not in the env's units.")
    if not options.take("ortho_init", True):
        result.lose("policy_kwargs.ortho_init", "weights always start orthogonal")
    shares = options.take("share_features_extractor", True) and is_cnn
    if has_lstm:
        options.carry("lstm_hidden_size", "model.lstm_cell_size", 256)
        is_shared, has_own = options.take("shared_lstm"), options.take("enable_critic_lstm", True)
        result.put(
            {"model.use_lstm": True, "model.vf_share_memory": bool(is_shared or not has_own)}
        )
        if is_shared or not has_own:
            result.notes.append("The critic reads the policy's LSTM, and trains it too.")
            return
    elif shares and not widths:
        result.put({"model.vf_share_layers": True})
        return
    if shares:
        result.notes.append("The critic has convolutions of its own.")


def _take_critics(algorithm: str, options: Settings, result: Experiment) -> None:
    if algorithm in ("td3", "ddpg"):
        count = options.take("n_critics", 1 if algorithm == "ddpg" else 2, integer(1, 100))
        result.put({"algorithm.num_critics": count})
    elif algorithm == "tqc":
        result.put({"algorithm.num_critics": options.take("n_critics", 2, integer(1, 100))})
        result.put({"algorithm.num_quantiles": options.take("n_quantiles", 25, integer(1, 1000))})
    elif algorithm == "sac" and options.take("n_critics", 2) != 2:
        result.lose("policy_kwargs.n_critics", "SAC has two critics")


def _take_optimizer(options: Settings, result: Experiment) -> None:
    if (kind := options.take("optimizer_class")) == "RMSpropTFLike":
        kind = "RMSprop"
        result.notes.append("RMSprop is torch's, which adds eps outside the root and starts at 0.")
    if str(kind) in _OPTIMIZERS:
        result.put({"optimizer.name": kind.lower()})
    elif kind:
        result.lose("policy_kwargs.optimizer_class", "it needs optimizer.name=module:Class")
    settings = options.section("optimizer_kwargs")
    for name in ("eps", "alpha", "momentum", "weight_decay"):
        settings.carry(name, f"optimizer.{name}")
    settings.close()
