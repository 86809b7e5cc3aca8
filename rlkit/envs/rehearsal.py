"""Finds out whether an env is the same in a worker: `python -m rlkit.envs.rehearsal PARENT`.

A script may have patched the env's package, and a fresh process would not know of that. So a spare
copy plays the same actions here and in such a process, and the two are compared.
"""

import os
import pickle
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from hashlib import sha256
from inspect import isclass, isfunction
from time import perf_counter
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from rlkit.envs.global_random import names_a_global_generator
from rlkit.envs.info import EnvInfo
from rlkit.envs.origins import packages_in
from rlkit.envs.source import EnvSource
from rlkit.envs.timing import choose_legally, spare_copy
from rlkit.envs.vector.calls import layers
from rlkit.envs.vector.channel import Channel
from rlkit.envs.vector.subproc import ONE_THREAD
from rlkit.processes import die_with_parent, kill_with_children, parents_socket, start_connected
from rlkit.seeding import torch_generators

_MOST_STEPS, _SECONDS = 300, 0.2


class _Play(NamedTuple):
    """What a spare copy did."""

    steps: bytes
    """A digest of all that they gave."""
    settings: dict[str, str]
    """The constants and functions of its packages, which rarer steps may depend on."""
    uses_global_generators: bool


def why_not_in_a_worker(
    source: EnvSource, env: EnvInfo, step_s: float, patience_s: float
) -> str | None:
    """Return what speaks against moving an env with such steps, if anything does."""
    steps, started = min(_MOST_STEPS, 1 + int(_SECONDS / (step_s or 1))), perf_counter()
    process, end = start_connected(
        *("-m", "rlkit.envs.rehearsal", os.getpid()),
        handles=[],
        env=ONE_THREAD | dict(os.environ),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        with closing(Channel(end, lambda: process.poll() is not None)) as channel:
            here = _play(source, env, steps)
            if here.uses_global_generators:
                return "the env may use a global random generator"
            channel.send(pickle.dumps(sys.path))
            channel.send(cloudpickle.dumps((source, env, steps)))
            there = pickle.loads(channel.receive(max(0, started + patience_s - perf_counter())))
    except TimeoutError:
        return "a worker takes too long to start"
    except (EOFError, ConnectionError):
        return "the env failed in a fresh process"
    finally:
        kill_with_children(process)
        process.wait()
    for name in sorted(here.settings.keys() & there["settings"].keys()):
        if here.settings[name] != there["settings"][name]:
            return f"{name} has been changed in this process"
    return None if here.steps == there["steps"] else "the env takes other steps in a fresh process"


def _play(source: EnvSource, env: EnvInfo, steps: int) -> _Play:
    digest, rng, before = sha256(), np.random.default_rng(0), _global_generators()
    with spare_copy(source, env) as port:
        buffers = port.buffers
        for _ in range(steps):
            choose_legally(port, rng)
            port.step()
            for array in (buffers.obs, buffers.reward, buffers.terminated, buffers.truncated):
                digest.update(array.tobytes())
        classes = [type(layer) for layer in layers(port.envs[0])]
        uses_them = _global_generators() != before or names_a_global_generator(classes)
        return _Play(digest.digest(), dict(_settings(packages_in(classes) - {"rlkit"})), uses_them)


def _global_generators() -> bytes:
    of_torch = [each.get_state().numpy() for each in torch_generators("cpu")]
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False), of_torch))


def _settings(packages: set[str]) -> Iterator[tuple[str, str]]:
    for path, module in list(sys.modules.items()):
        if path.partition(".")[0] in packages:
            for name, value in list(getattr(module, "__dict__", {}).items()):
                is_own_class = isclass(value) and value.__module__ == path
                members = {f"{name}.{n}": x for n, x in vars(value).items()} if is_own_class else {}
                for key, member in ({name: value} | members).items():
                    if isfunction(member):
                        yield f"{path}.{key}", member.__code__.co_filename
                    elif "__" not in key and _is_a_constant(member):
                        yield f"{path}.{key}", repr(member)


def _is_a_constant(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_a_constant, value.values() if type(value) is dict else value))
    return type(value) in (bool, int, float, str, np.ndarray)


def main() -> None:
    die_with_parent(int(sys.argv[1]))
    channel = Channel(parents_socket())
    sys.path[:] = pickle.loads(channel.receive())
    channel.send(pickle.dumps(_play(*pickle.loads(channel.receive()))._asdict()))


if __name__ == "__main__":
    main()
