"""How long an env takes over a step, for `sampler.num_workers=auto`."""

from contextlib import closing
from statistics import median
from time import perf_counter

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.source import EnvSource
from rlkit.envs.vector.sync import SyncVecEnv
from rlkit.seeding import OwnGenerators

_MOST_STEPS, _MOST_SECONDS = 200, 0.2


def step_seconds(source: EnvSource, env: EnvInfo) -> float:
    """Of a copy of its own, which takes the first legal choices and the middle of any range."""
    actions, copy, times = env.actions, np.zeros(1, np.int64), [0.0]
    with OwnGenerators().active(), closing(SyncVecEnv(source.make_copy, [0], env)) as envs:
        while len(times) <= _MOST_STEPS and sum(times) < _MOST_SECONDS:
            action = np.zeros(actions.width, actions.dtype)
            if size := env.observations.mask_size:
                mask = env.observations.float_region(envs.obs)[0, :size]
                groups = np.split(mask, np.cumsum(actions.choices)[:-1])
                action[: len(groups)] = [group.argmax() for group in groups]
            if env.chain is not None:
                action[:] = env.observations.tail.first_legal_action(envs.obs[0], actions.width)  # type: ignore[union-attr]
            started = perf_counter()
            envs.step(copy, action.reshape(1, *actions.shape))
            times.append(perf_counter() - started)
    return median(times[1:])
