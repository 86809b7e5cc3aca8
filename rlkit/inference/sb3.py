"""A Stable-Baselines3 model as the content of a checkpoint, with a network that acts the same."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlkit.checkpoints.format import describe_policy, with_header
from rlkit.checkpoints.sb3_zip import Sb3Model, class_name, read_sb3_zip
from rlkit.checkpoints.storable import to_storable
from rlkit.checkpoints.vec_normalize import find_vec_normalize, read_vec_normalize
from rlkit.config.foreign_names import SB3_ACTIVATIONS
from rlkit.config.keys import as_plain_data
from rlkit.config.parse import parse_config
from rlkit.envs.info import SOLE_POLICY, EnvInfo
from rlkit.envs.spaces.actions import Continuous
from rlkit.errors import ConfigError
from rlkit.messages import logger
from rlkit.migrations import migrated_checkpoint
from rlkit.models.factory import ModelFactory
from rlkit.models.obs_filter import NORMALIZED_LIMIT
from rlkit.models.towers import Ensemble
from rlkit.plugins.parts import ModelParts
from rlkit.plugins.registry import Registry

Layer = tuple[Tensor, Tensor]

# By the module of the policy's class: its heads, and the prefixes of its layers in their order.
_KINDS: dict[str, tuple[str, str, str]] = {
    "common": (
        "actor_critic",
        r"(pi_)?features_extractor",
        r"mlp_extractor\.policy_net|action_net",
    ),
    "dqn": ("q", r"q_net\.features_extractor", r"q_net\.q_net"),
    "sac": ("squashed", r"actor\.features_extractor", r"actor\.(latent_pi|mu|log_std)"),
    "td3": ("deterministic", r"actor\.features_extractor", r"actor\.mu"),
}

_SDE_OPTIONS = {"full_std": True, "use_expln": False, "squash_output": False, "clip_mean": 2.0}


def sb3_checkpoint(path: Path) -> dict[str, Any]:
    theirs = read_sb3_zip(path)
    kind, extractor, layers = _check(theirs, path)
    cnn = _layers(theirs, extractor)[:4]
    policy = _layers(theirs, layers)
    uses_sde = bool(theirs.data.get("use_sde"))
    if kind == "squashed" and not uses_sde:  # one layer gives both the mean and the deviation
        weights, biases = zip(*policy[-2:], strict=True)
        policy[-2:] = [(torch.cat(weights), torch.cat(biases))]
    if isinstance(theirs.action_space, spaces.MultiBinary):  # we have a logit for 0 as well
        weight, bias = (torch.stack([0 * x, x], 1).flatten(0, 1) for x in policy[-1])
        policy[-1] = weight, bias
    env = _env(theirs)
    normalizers = _normalizers(theirs, kind, env, path)
    keys = {"env.normalize_obs": "obs_moments" in normalizers, "model.use_sde": uses_sde}
    config = parse_config(keys | _model_keys(theirs, env, kind, cnn, policy, path))
    factory = ModelFactory(config, env, ModelParts.find(config.model, kind, env, Registry(())))
    with torch.random.fork_rng([]), torch.no_grad():
        network, added = factory.network(), {}
        body: Any = network.body
        gain = _input_gain(theirs, network.filter.scale)
        if moments := normalizers.get("obs_moments"):
            gain, deviation = 1.0, np.sqrt(moments["variance"] + moments["least_variance"])
            network.filter.standardize(moments["mean"], deviation)
        if kind == "actor_critic":
            _fill([body.trunk, body.post, body.policy_head], cnn + policy, gain, path)
            _take_value(theirs, body, cnn, gain, path)
            _to_unit_actions(theirs, body, env)
        else:
            _fill([body], cnn + policy, gain, path)
            body.exploration.fill_(theirs.data.get("exploration_rate", 1e-12))
            if uses_sde:
                body.noise.log_std.copy_(theirs.weights["actor.log_std"])
        if kind in ("squashed", "deterministic") and not cnn and gain == 1:
            added = _critics(theirs, factory)
    own = describe_policy(env.policies[0], kind) | {"model": network.state_dict()} | added
    own |= to_storable(normalizers, str(path))
    state = {
        "policies": {SOLE_POLICY: own},
        "progress": {"iterations": 0, "timesteps": theirs.data.get("num_timesteps", 0)},
        "takes_channels_first": bool(_is_image(theirs.observation_space)),
    }
    # It lacks the same entries as an early checkpoint does.
    return migrated_checkpoint(with_header(state, as_plain_data(config)))


def _check(theirs: Sb3Model, path: Path) -> tuple[str, str, str]:
    data, options = theirs.data, theirs.data.get("policy_kwargs", {})
    module = data.get("policy_class", {}).get("__module__", "")
    extractor = class_name(options.get("features_extractor_class", "NatureCNN"))
    found = re.fullmatch(r"stable_baselines3\.(common|dqn|sac|td3)\.policies", module)
    if not found or extractor not in ("NatureCNN", "FlattenExtractor"):
        what = f"the features extractor {extractor}" if found else f"a policy from {module}"
        raise ConfigError(
            f"{path} has {what}, whose code only a pickle could load, and that is never done. The "
            "MlpPolicy and CnnPolicy of PPO, A2C, DQN, SAC, TD3 and DDPG can be read."
        )
    if any("shared_net" in name for name in theirs.weights):
        raise ConfigError(f"{path} has shared layers in net_arch, which rlkit does not have.")
    for name, usual in _SDE_OPTIONS.items() if data.get("use_sde") else ():
        if str(options.get(name, usual)) != str(usual):
            raise ConfigError(f"{path} has gSDE with {name}={options[name]}. rlkit's has {usual}.")
    return _KINDS[found[1]]


def _normalizers(theirs: Sb3Model, kind: str, env: EnvInfo, path: Path) -> dict[str, Any]:
    # The on-policy algorithms keep raw observations only under VecNormalize. Others always do.
    is_known = kind == "actor_critic" and "_last_original_obs" in theirs.data
    if is_known and not theirs.data["_last_original_obs"]:
        return {}
    if (found := find_vec_normalize(path)) is None:
        if is_known:
            raise ConfigError(
                f"{path} was trained with VecNormalize, and acts wrongly without its statistics. "
                f"Put them beside it, as {path.stem}_vecnormalize.pkl."
            )
        return {}
    saved, codec = read_vec_normalize(found), env.observations
    if (obs := saved.obs_moments) and (
        len(obs["mean"]) != codec.features or codec.parts[0].is_image
    ):
        raise ConfigError(f"{found} does not fit {path}, which observes {env.observation_space}.")
    if obs and saved.clip_obs != NORMALIZED_LIMIT:
        raise ConfigError(
            f"{found} has clip_obs={saved.clip_obs:g}, and rlkit clips at {NORMALIZED_LIMIT:g}."
        )
    returns = saved.return_moments and {
        name: value.reshape(()) if name in ("mean", "variance") else value
        for name, value in saved.return_moments.items()
    }
    return {name: x for name, x in {"obs_moments": obs, "return_moments": returns}.items() if x}


def _layers(theirs: Sb3Model, prefix: str) -> list[Layer]:
    names = [name for name in theirs.weights if re.fullmatch(rf"({prefix})\.(.*\.)?weight", name)]
    return [(theirs.weights[n], theirs.weights[n.removesuffix("weight") + "bias"]) for n in names]


def _is_image(space: Any) -> bool:
    """Return whether Stable-Baselines3 takes it for an image, and puts its channels first."""
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3
    return bool(is_bytes and space.low.max() == 0 and space.high.min() == 255)


def _env(theirs: Sb3Model) -> EnvInfo:
    seen: Any = theirs.observation_space
    if _is_image(seen):
        seen = spaces.Box(0, 255, (*seen.shape[1:], seen.shape[0]), np.uint8)
    return EnvInfo(seen, theirs.action_space)


def _model_keys(
    theirs: Sb3Model,
    env: EnvInfo,
    kind: str,
    cnn: list[Layer],
    policy: list[Layer],
    path: Path,
) -> dict[str, Any]:
    options, widths = theirs.data.get("policy_kwargs", {}), [len(bias) for _, bias in policy[:-1]]
    name = class_name(options.get("activation_fn", "Tanh" if kind == "actor_critic" else "ReLU"))
    name = "ReLU" if cnn and not widths else name
    if name not in (["ReLU"] if cnn else SB3_ACTIVATIONS):
        has = "one activation for all layers after convolutions" if cnn else "no such activation"
        raise ConfigError(f"{path} has {name} in its layers, and rlkit has {has}.")
    keys: dict[str, Any] = {"model.fcnet_activation": SB3_ACTIVATIONS[name]}
    keys |= {"algorithm.dueling": False} if kind == "q" else {}
    if env.observations.parts[0].is_image:
        keys["model.encoder"] = "cnn" if cnn else "mlp"
        shape = env.observation_space.shape or ()
        if len(shape) == 3 and (shape[-1] <= shape[0]) != _is_image(theirs.observation_space):
            keys["model.image_channels"] = "first" if shape[-1] <= shape[0] else "last"
    if not cnn:
        return keys | {"model.fcnet_hiddens": widths}
    value = _layers(theirs, r"mlp_extractor\.value_net")
    is_shared = options.get("share_features_extractor", True) not in (False, "False")
    return keys | {
        "model.fcnet_hiddens": [len(cnn[-1][1])],
        "model.post_fcnet_hiddens": widths,
        "model.vf_share_layers": kind == "actor_critic" and is_shared and not (widths or value),
    }


def _input_gain(theirs: Sb3Model, our_scale: Tensor) -> float:
    """We scale any bytes, and they scale only images, unless told not to."""
    scales = theirs.data.get("policy_kwargs", {}).get("normalize_images", True)
    is_scaled = _is_image(theirs.observation_space) and scales not in (False, "False")
    return float(torch.tensor(1 / 255 if is_scaled else 1.0) / our_scale[0])


def _in_order(modules: list[nn.Module]) -> Iterator[Any]:
    for module in modules:
        yield from (part for part in module.modules() if isinstance(part, nn.Conv2d))
        yield from (part for part in module.modules() if isinstance(part, nn.Linear))


def _fill(modules: list[nn.Module], layers: list[Layer], gain: float, path: Path | None) -> bool:
    """Load the weights, and return whether they fit. With a `path`, a misfit is an error."""
    ours = list(_in_order(modules))
    if [part.weight.shape for part in ours] != [weight.shape for weight, _ in layers]:
        if path:
            raise ConfigError(f"{path} has layers that are not those of a standard policy.")
        return False
    for part, (weight, bias) in zip(ours, layers, strict=True):
        part.weight.copy_(weight * gain if part is ours[0] else weight)
        part.bias.copy_(bias)
    return True


def _take_value(theirs: Sb3Model, body: Any, cnn: list[Layer], gain: float, path: Path) -> None:
    layers = _layers(theirs, r"mlp_extractor\.value_net|value_net")
    if body.value_trunk is None:
        _fill([body.value_head], layers, 1, path)
        return
    tower = [body.value_trunk, body.value_post, body.value_head]
    if not _fill(tower, (_layers(theirs, "vf_features_extractor") or cnn) + layers, gain, None):
        logger.info(f"the critic of {path} has other widths than its policy, so it starts afresh.")


def _to_unit_actions(theirs: Sb3Model, body: Any, env: EnvInfo) -> None:
    """Rescale their Gaussian from the env's units to ours, which span [-1, 1] within bounds."""
    if isinstance(box := env.actions.leaves[0][1], Continuous):
        centre, radius = torch.tensor(box.centre), torch.tensor(box.radius).clamp(min=1e-12)
        body.policy_head.weight.div_(radius[:, None])
        body.policy_head.bias.sub_(centre).div_(radius)
        log_std = body.log_std if body.noise is None else body.noise.log_std
        log_std.copy_(theirs.weights["log_std"] - radius.log())


def _critics(theirs: Sb3Model, factory: ModelFactory) -> dict[str, Any]:
    names = dict.fromkeys(n.split(".")[1] for n in theirs.weights if n.startswith("critic.qf"))
    critics = Ensemble(factory.critic(reads_sequences=False) for _ in names)
    fit = _fill(list(critics), _layers(theirs, r"critic\.qf\d+"), 1, None)
    added: dict[str, Any] = {"networks/critics": critics.state_dict()} if fit else {}
    if theirs.log_alpha is not None:
        added["networks/temperature"] = {"0": theirs.log_alpha.detach().reshape(())}
    return added
