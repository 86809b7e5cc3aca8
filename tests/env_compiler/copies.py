"""Copies of an env, in Python or compiled, which a test steps one at a time."""

import ctypes
import importlib.util
import sys
from contextlib import contextmanager

import numpy as np

import rlkit
from rlkit.env_compiler.compiled import compile_envs


def module_at(path):
    """Run a file as a new module, which shares no globals with an earlier one."""
    spec = importlib.util.spec_from_file_location(f"compiled_{path.stem}", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class InPython:
    def __init__(self, envs):
        self.envs = self._stepped = envs
        for seed, env in enumerate(envs):
            env.reset(seed=seed)

    def step(self, copy, action):
        """Return the observation, the reward and both ends. An episode that ends starts again."""
        env = self._stepped[copy]
        observation, reward, terminated, truncated, _ = env.step(np.int64(action))
        if terminated or truncated:
            observation, _ = env.reset()
        return observation.tolist(), float(reward), terminated, truncated

    @contextmanager
    def paused(self):
        yield self.envs


class Compiled(InPython):
    def __init__(self, envs):
        super().__init__(envs)
        spaces = envs[0].observation_space, envs[0].action_space
        self._buffers = rlkit.EnvBuffers.of(*spaces, len(envs), 0, ())
        self.steps = 0
        """How many steps machine code has taken."""
        self._compiled = compile_envs(envs, self._buffers, rlkit.Wanted(even_if_slower=True))
        self.is_refused = isinstance(self._compiled, rlkit.Obstacle)
        if not self.is_refused:
            step, integer = self._compiled.step, ctypes.c_int64
            self._step = ctypes.CFUNCTYPE(ctypes.c_int32, integer, integer)(step.address)
            self._table, self._stepped = step.arrays[0], self._compiled.stand_ins

    def step(self, copy, action):
        buffers = self._buffers
        buffers.actions[copy] = action
        if self.is_refused or self._step(copy, self._table.ctypes.data):
            return super().step(copy, action)
        self.steps += 1
        rows = buffers.observations, buffers.rewards, buffers.terminated, buffers.truncated
        return tuple(row[copy].tolist() for row in rows)

    @contextmanager
    def paused(self):
        if self.is_refused:
            yield self.envs
        else:
            self._compiled.pause()
            yield self.envs
            self._compiled.resume()

    def why_python(self):
        if self.is_refused:
            return str(self._compiled)
        exits = [str(why) for why, count in self._compiled.left_to_python().items() if count]
        return str(self._compiled.obstacle or exits)


def exactly(value):
    """Return a form that is equal only for the same types and bits, apart from those of NaN."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, repr(value.tolist())
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, dict):
        return type(value).__name__, [exactly(pair) for pair in value.items()]
    if isinstance(value, set | frozenset):
        return type(value).__name__, sorted(map(repr, value))
    if hasattr(value, "index") and not isinstance(value, str):
        return type(value).__name__, [exactly(item) for item in value]
    if type(value).__module__.startswith("compiled_"):
        names = sorted(name for name in vars(value) if not name.startswith("__"))
        return type(value).__name__, {name: exactly(vars(value)[name]) for name in names}
    return repr(value) if " at 0x" not in repr(value) else type(value).__name__
