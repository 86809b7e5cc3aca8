"""Independent random streams from one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    ENV = 0
    ACTIONS = 1
    SHUFFLE = 2


def generator(seed: int, stream: Stream) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream,)))


def env_seed(seed: int, lane: int) -> int:
    """A seed for one env copy. `seed + lane` would give runs 0 and 1 nearly the same envs."""
    sequence = np.random.SeedSequence(seed, spawn_key=(Stream.ENV, lane))
    return int(sequence.generate_state(1)[0] >> 1)  # some simulators take only an int32
