"""Envs in this process, stepped in whichever way the config asks for."""

from collections.abc import Callable
from typing import Any

from rlkit.envs.copies import Copies
from rlkit.envs.info import EnvInfo
from rlkit.envs.native import Native
from rlkit.envs.source import EnvSource
from rlkit.envs.tensors import OnHost
from rlkit.envs.vector import Lanes


def local_lanes(
    source: EnvSource,
    seeds: list[int],
    info: EnvInfo,
    keep_infos: bool = False,
    wrap: Callable[[Any], Any] = lambda env: env,
) -> Lanes:
    if source.config.is_batched:
        envs = source.make_batched(len(seeds))
        envs = OnHost(envs) if source.config.vectorize == "tensor" else envs
        return Native(wrap(envs), seeds, info, keep_infos)
    return Copies(lambda: wrap(source.make_copy()), seeds, info, keep_infos)
