"""Values that mean something else in RLlib than they do here."""

import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym

_RAYS_ENVS = {"StatelessCartPole": "cartpole_no_velocity"}


def env_id(given: str) -> tuple[str, str | None]:
    """The id to use, and a note if it is not the same env."""
    given = given.removeprefix("ale_py:")
    if game := re.fullmatch(r"ALE/(\w+)-v5|(\w+?)(?:NoFrameskip|Deterministic)-v\d", given):
        return (
            f"ale_py:ALE/{game[1] or game[2]}-v5",
            "it needs the atari extra, which preprocesses it",
        )
    if (given in gym.registry and gym.registry[given].version == _newest(given)[1]) or ":" in given:
        return given, None
    newest, version = _newest(given)
    if version is not None:
        # CartPole-v0 is another task with another goal, and still runs. Old MuJoCo ids do not.
        if given == "CartPole-v0" or (given in gym.registry and given.endswith("-v4")):
            return given, None
        return newest, f"{given} is retired, and returns on {newest} may differ"
    module, _, name = given.rpartition(".")
    if module.startswith("ray.") and name in _RAYS_ENVS:
        return _RAYS_ENVS[name], "it is rlkit's version of that task"
    if module and all(part.isidentifier() for part in given.split(".")):
        return f"{module}:{name}", "it needs Ray installed" if module.startswith("ray.") else None
    return given, "Gymnasium does not know it: write module:Class, or package:Id-v0"


def _newest(given: str) -> tuple[str, int | None]:
    name = re.sub(r"-v\d+$", "", given)
    specs = [spec for spec in gym.registry.values() if spec.name == name and not spec.namespace]
    newest = max(specs, key=lambda spec: spec.version or 0, default=None)
    return (newest.id, newest.version) if newest else (given, None)


def _filters(layers: Any) -> Any:
    """RLlib's kernels and strides may be pairs. Only square ones carry over."""

    def side(size: Any) -> Any:
        return size[0] if isinstance(size, list) and size == size[:1] * 2 and size else size

    is_table = isinstance(layers, list) and all(isinstance(layer, list) for layer in layers)
    return [[side(size) for size in layer[:3]] for layer in layers] if is_table else layers


def _renamed(**names: Any) -> Callable[[Any], Any]:
    return lambda value: names.get(value, value) if isinstance(value, str) else value


CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "env.normalize_obs": _renamed(NoFilter=False, MeanStdFilter=True, ConcurrentMeanStdFilter=True),
    "env.clip_reward": lambda limit: 1 if limit is True else limit or None,
    "device": lambda gpus: "auto" if gpus else "cpu",
    "model.fcnet_activation": _renamed(swish="silu"),
    "model.conv_filters": _filters,
    "evaluation.every_iterations": lambda every: every or None,
    "checkpoints.every_iterations": lambda every: every or None,
}
