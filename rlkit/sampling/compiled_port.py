"""The port of Python envs that have been compiled. Their Python takes the steps that are left."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.envs.compilation import Compilation
from rlkit.envs.compiled import CompiledEnvs, EnvMismatchError, Obstacle
from rlkit.envs.vector.calls import Call
from rlkit.envs.vector.copies import CopiesPort
from rlkit.envs.vector.worker_failures import Recovery
from rlkit.errors import TrainingError
from rlkit.sampling.native_port import NativeSteps

# The first steps are Python's. They show what types the env's state takes on, and spare a port
# that is soon closed the time of compiling.
STEPS_BEFORE_TRAINING, STEPS_BEFORE_EVALUATING = 1_000, 100_000


class CompiledPort(CopiesPort):
    """Copies that are stepped in Python at first, and again if compiling has to be given up."""

    def __init__(self, compilation: Compilation, is_training: bool, *arguments: Any) -> None:
        """`arguments` are those of a `CopiesPort`."""
        self._compilation, self._is_training = compilation, is_training
        self._compiled: CompiledEnvs | None = None
        self._native: NativeSteps | None = None
        self._patience: float = STEPS_BEFORE_TRAINING if is_training else STEPS_BEFORE_EVALUATING
        if is_training and compilation.is_required:
            self._patience = 0
        super().__init__(*arguments)

    def step(self) -> None:
        if self._compiled is None:
            self._patience -= np.count_nonzero(self.buffers.acting)
            super().step()
        for part in self.native_parts:
            part()

    def pause(self) -> None:
        if self._compiled is not None:
            self._compiled.pause()

    def resume(self) -> None:
        if self._compiled is not None:
            self._compiled.resume()
            self._follow(self._compiled.obstacle)
        elif self._patience <= 0 and self._compilation.is_on:
            self._compile()

    def call(self, call: Call) -> list[Any]:
        self.pause()
        return super().call(call)

    def close(self) -> None:
        self._go_on_in_python()
        if self._native is not None:
            self._native.recorder.close()
        super().close()

    def _compile(self) -> None:
        native = self._native = self._native or NativeSteps(self.env, self.buffers)
        outcome = self._compilation.compile(self.envs, self.env, native.buffers, self.keeps_infos)
        if isinstance(outcome, Obstacle):
            self._follow(outcome)
            return
        self._compiled, self.native_parts = outcome, native.parts(outcome.step, self._take_exits)
        if self._is_training:
            self._compilation.latest = outcome
        self._follow(outcome.obstacle)

    def _take_exits(self, copies: np.ndarray, _: np.ndarray) -> None:
        self.buffers.terminated[copies] = self.buffers.truncated[copies] = False
        try:
            self.step_copies(copies.tolist())
        except EnvMismatchError as error:
            if self._compilation.latest is not None and not error.is_in_new_code:
                self._compilation.obstacle = error.obstacle
                raise TrainingError(
                    f"The compiled env is at fault: {error}. Earlier steps ran the same code, so "
                    "the policy may have learned from wrong steps. Start a new run with "
                    "env.compile=false, and please report this."
                ) from None
            self._compilation.give_up(error.obstacle, logging.WARNING)
            raise
        if self._compiled is not None:
            self._follow(self._compiled.obstacle)

    def _stepped(self) -> Sequence[Any]:
        return self.envs if self._compiled is None else self._compiled.stand_ins

    def _follow(self, obstacle: Obstacle | None) -> None:
        if obstacle is not None:
            self._go_on_in_python()
            self._patience = np.inf
            if self._is_training:
                self._compilation.give_up(obstacle)

    def _go_on_in_python(self) -> None:
        """The driver's routine runs to the end of its stint, and leaves every step to Python."""
        self.pause()
        self._compiled = None
        self.native_parts, self._has_ends = (), True

    def _replace(self, copy: int, recovery: Recovery) -> None:
        if self._compiled is not None:
            self._go_on_in_python()
            self._patience = STEPS_BEFORE_TRAINING
        super()._replace(copy, recovery)
