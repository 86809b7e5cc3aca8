"""Env ids in other libraries' files, as they are today."""

import re

import gymnasium as gym

_ATARI = re.compile(r"ALE/(\w+)-v5|(\w+?)(?:NoFrameskip|Deterministic)-v\d")
_RAYS_ENVS = {"StatelessCartPole": "cartpole_no_velocity"}


def is_atari(given: str) -> bool:
    return bool(_ATARI.fullmatch(given.removeprefix("ale_py:")))


def env_id(given: str) -> tuple[str, str | None]:
    """Return the id to use, and a note if it is not the same env."""
    given = given.removeprefix("ale_py:")
    if game := _ATARI.fullmatch(given):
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
