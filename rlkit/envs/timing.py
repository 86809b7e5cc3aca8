"""How long an env takes over a step, for the choice of workers."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from time import perf_counter, process_time
from typing import NamedTuple
from weakref import proxy

import numpy as np

from rlkit.envs.info import EnvInfo
from rlkit.envs.multi_agent.record import action_spans, record_layout
from rlkit.envs.source import EnvSource
from rlkit.envs.spaces.nested import at, leaves
from rlkit.envs.vector.buffers import Buffers
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.copies import CopiesPort
from rlkit.seeding import OwnGenerators

_MOST_STEPS, _MOST_SECONDS, _STEPS_IN_USE = 200, 0.2, 32
_SHORTEST_WAIT_S, _BUSY_SHARE, _QUICK_S = 5e-4, 0.25, 2e-3


class Timing(NamedTuple):
    """How long an env has been seen to take."""

    step_s: float
    mostly_waits: bool
    """Whether its steps used little of this process's CPU."""
    is_quick: bool = False
    """Whether its steps and its reset were all too short to be worth not waiting for."""


class Stopwatch:
    """Times the steps of env copies."""

    def __init__(self) -> None:
        self.times: list[float] = []
        """Of one copy, in each step."""
        self.total_s = self._computing_s = 0.0

    @contextmanager
    def timing(self, copies: int = 1) -> Iterator[None]:
        computed, started = process_time(), perf_counter()
        yield
        self.times.append((seconds := perf_counter() - started) / max(1, copies))
        self.total_s += seconds
        self._computing_s += process_time() - computed

    def reading(self) -> Timing:
        seconds = sorted(self.times)[len(self.times) // 4]  # the first steps find the caches cold
        waits = seconds > _SHORTEST_WAIT_S and self._computing_s < _BUSY_SHARE * self.total_s
        return Timing(seconds, waits)


@contextmanager
def spare_copy(source: EnvSource, env: EnvInfo) -> Iterator[CopiesPort]:
    """Open one copy, whose draws from the global generators leave no trace."""
    with (
        OwnGenerators().active(),
        closing(CopiesPort(env, Buffers(env, 1), False, source.make_copy, [0])) as port,
    ):
        port.buffers.acting[:] = True
        yield port


def timed(source: EnvSource, env: EnvInfo, most_steps: int = _MOST_STEPS) -> Timing:
    """Time a spare copy, which takes the first legal choices and the middle of any range."""
    watch = Stopwatch()
    with spare_copy(source, env) as port:
        while len(watch.times) < most_steps and watch.total_s < _MOST_SECONDS:
            choose_legally(port)
            with watch.timing():
                port.step()
        started = perf_counter()
        port.call(Call("reset", (), {}))
        is_quick = max(perf_counter() - started, *watch.times) < _QUICK_S
    return watch.reading()._replace(is_quick=is_quick)


def time_the_first_steps(port: CopiesPort, tell: Callable[[Timing], None]) -> None:
    """Time a port as it is used, and then hand on its timing. Later steps pay nothing."""
    watch, owner = Stopwatch(), proxy(port)

    def step() -> None:
        with watch.timing(int(np.count_nonzero(owner.buffers.acting))):
            CopiesPort.step(owner)
        if len(watch.times) == _STEPS_IN_USE:
            del owner.step
            tell(watch.reading())

    vars(port)["step"] = step


def choose_legally(port: CopiesPort, rng: np.random.Generator | None = None) -> None:
    """Give a spare copy its next action, which with a generator is a random one."""
    env, buffers = port.env, port.buffers
    if env.cast is None:
        sample = _legal_sample(env, buffers.obs[0], rng)
        decoded = env.actions.decode(sample.reshape(1, *env.actions.shape))
        for path, array in leaves(buffers.actions):
            array[:] = at(decoded, path)
        return
    record, spans = buffers.obs.view(record_layout(env.cast))[0, 0], action_spans(env.cast.seated)
    for spec in env.cast.seated:
        own, actions = record[spec.name], buffers.actions[0, spans[0][spec.name]]
        for seat in own["present"].nonzero()[0]:
            actions.reshape(spec.seats, -1)[seat] = _legal_sample(spec.env, own["obs"][seat], rng)


def _legal_sample(env: EnvInfo, obs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    codec, actions = env.observations, env.actions
    sample = np.zeros(actions.width, actions.dtype)
    if env.chain is not None:
        sample[:] = codec.tail.first_legal_action(obs, actions.width)  # type: ignore[union-attr]
        return sample
    odds = np.ones(sum(actions.choices)) if rng is None else 1 + rng.random(sum(actions.choices))
    if codec.mask_size:
        odds *= codec.float_region(obs[None])[0, : codec.mask_size]
    for index, count in enumerate(actions.choices):
        sample[index], odds = odds[:count].argmax(), odds[count:]
    if rng is not None:
        sample[len(actions.choices) :] = rng.uniform(-1, 1, actions.continuous)
    return sample
