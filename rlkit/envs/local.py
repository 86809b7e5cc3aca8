"""Makes the vector env that the config asks for, in this process."""

from collections.abc import Callable, Sequence
from typing import Any

from rlkit.envs.info import EnvInfo
from rlkit.envs.source import EnvSource
from rlkit.envs.vector.asynchronous import AsyncVecEnv
from rlkit.envs.vector.base import VecEnv
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.gym import GymVecEnv
from rlkit.envs.vector.sync import SyncVecEnv
from rlkit.envs.vector.tensors import OnHost
from rlkit.envs.vector.worker_failures import Recovery


def local_vec_env(
    source: EnvSource,
    seeds: list[int],
    info: EnvInfo,
    keep_infos: bool = False,
    wrap: Callable[[Any], Any] = lambda env: env,
    first_copy: int = 0,
    calls: Sequence[Call] = (),
    recovery: Recovery | None = None,
) -> VecEnv:
    if info.is_asynchronous:
        return AsyncVecEnv(source.make_asynchronous(), seeds, info, keep_infos, calls)
    if source.config.is_batched:
        envs = source.make_batched(len(seeds), first_copy)
        envs = OnHost(envs, info.info_keys) if source.config.vectorize == "tensor" else envs
        return GymVecEnv(wrap(envs), seeds, info, keep_infos, calls)
    return SyncVecEnv(
        lambda copy: wrap(source.make_copy(copy)),
        seeds,
        info,
        keep_infos,
        first_copy,
        calls,
        recovery,
    )
