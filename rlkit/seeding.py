"""Independent random streams from one seed."""

import random
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    ENV = 0
    ACTIONS = 1
    SHUFFLE = 2
    GLOBALS = 3
    EVALUATION = 4


def generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *place)))


def derive_seed(seed: int, stream: Stream, *place: int) -> int:
    """A seed for one place in a stream. `seed + lane` would give runs 0 and 1 the same envs."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, *place))
    # Some simulators take only an int32, and add a copy's number to it.
    return int(sequence.generate_state(1)[0] >> 2)


def env_seed(seed: int, first_iteration: int, copy: int, restarts: int) -> int:
    """A resumed run and a replaced worker play new episodes."""
    return derive_seed(seed, Stream.ENV, copy, first_iteration, restarts)


def seed_globals(seed: int) -> None:
    """For envs and plugins that draw from the global generators, which rlkit itself does not."""
    random.seed(seed)
    np.random.seed(seed)
