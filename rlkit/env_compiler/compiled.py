"""Compiled copies of an env: their C function, their exits to Python, and the comparisons."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import rlkit
from rlkit.env_compiler import memory
from rlkit.env_compiler.flow import Exit, Line
from rlkit.env_compiler.kinds import Unsupported
from rlkit.env_compiler.lanes import Lane, leaves
from rlkit.env_compiler.program import Program, Refused
from rlkit.env_compiler.stand_ins import StandIn, Trial
from rlkit.env_compiler.state.comparing import Difference
from rlkit.env_compiler.state.copies import Copies, Copy
from rlkit.env_compiler.state.loading import base_of
from rlkit.env_compiler.world import World

_PAUSED = Exit(Line("", 0), "a callback or a call may look at it")
_NEVER = 2**62
_FIRST_INTERVAL, _LONGEST_INTERVAL = 256, 1 << 19
_COMPILATIONS_WORTH_A_NOTICE = 4
_COMPILATIONS_FOR_TEXTS, _MOST_COMPILATIONS, _MOST_NEW_ATOMS = 3, 20, 10_000
_EXITS_JUDGED, _SECONDS_AROUND_AN_EXIT = 64, 30e-6

# The table has the program's address, or 0, and then that of each copy's registers.
_DISPATCH = """
define i32 @KERNEL(i64 %copy, ptr %table) {
  %program = load ptr, ptr %table
  %is_off = icmp eq ptr %program, null
  br i1 %is_off, label %off, label %on
off:
  ret i32 1
on:
  %entry = getelementptr [1 x ptr], ptr %table, i64 1, i64 %copy
  %registers = load ptr, ptr %entry
  %exits = tail call i32 %program(ptr %registers, i64 0)
  ret i32 %exits
}
"""


def compile_envs(
    envs: Sequence[Any], buffers: rlkit.EnvBuffers, wanted: rlkit.Wanted
) -> "Compiled | rlkit.Obstacle":
    try:
        return Compiled(envs, buffers, wanted)
    except Exception as error:  # whatever goes wrong, Python can still step the env
        return _obstacle(_exit_for(error))


def _exit_for(error: Exception) -> Exit:
    if isinstance(error, Refused):
        return error.why
    what = error.what if isinstance(error, Unsupported) else f"compiling it raised {error!r:.200}"
    return Exit(Line("", 0), what)


def _obstacle(why: Exit) -> rlkit.Obstacle:
    return rlkit.Obstacle(why.what, *why.line, why.fix)


class Compiled:
    """This compiler's `rlkit.CompiledEnvs`. Most of the work is done when `step` is first read."""

    def __init__(
        self, envs: Sequence[Any], buffers: rlkit.EnvBuffers, wanted: rlkit.Wanted
    ) -> None:
        self._world, self._buffers, self._wanted = World(), buffers, wanted
        outputs = {id(base_of(array)) for array in leaves(tuple(vars(buffers).values()))}
        lanes = [Lane(env, buffers, copy, wanted) for copy, env in enumerate(envs)]
        self._copies = Copies(self._world, lanes, outputs)
        self._program = Program(self._world, self._copies, may_share=True)
        self._is_thread_safe = True
        self._table = np.zeros(1 + len(envs), np.int64)
        self._step: rlkit.NativeStep | None = None
        self._is_paused = self._compares = False
        self.stand_ins = [
            StandIn(copy.lane, partial(self._take, copy), self.pause) for copy in self._copies.all
        ]
        self.obstacle: rlkit.Obstacle | None = None
        self.comparisons, self.compilations = 0, 1
        self._exits: Counter[Exit] = Counter()
        self._interval, self._turn = _FIRST_INTERVAL, 0
        self._account, self._python_seconds = _Account(0), deque[float](maxlen=_EXITS_JUDGED)

    @property
    def step(self) -> rlkit.NativeStep:
        if self._step is None:
            from rlkit.execution.native import jit

            try:
                self._program.finish()
                self._is_thread_safe = not self._program.shares
                self._install()
            except Exception as error:
                self._give_up(_exit_for(error))
            address = jit.addresses([_DISPATCH])[0]
            self._step = rlkit.NativeStep(address, self._table, is_thread_safe=self._is_thread_safe)
        return self._step

    @property
    def has_given_up(self) -> bool:
        return self.obstacle is not None

    @property
    def steps(self) -> int:
        return sum(int(copy.registers[memory.STEPS]) for copy in self._copies.all)

    def left_to_python(self) -> dict[rlkit.Obstacle, int]:
        return {_obstacle(why): count for why, count in self._exits.most_common()}

    def pause(self) -> None:
        self._table[0], self._is_paused = 0, True
        for copy in self._copies.all:
            self._copies.unload(copy, for_a_look=True)

    def resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            started, state = time.perf_counter(), self._copies
            changed = [] if self.has_given_up else [x for x in state.all if not state.resume(x)]
            self._take_back(changed, looks_everywhere=True)
            self._account.exits[_PAUSED] += 1
            self._account.seconds += 2 * (time.perf_counter() - started)
            self._judge()
        elif self._step and not self.has_given_up and not self._copies.shared.is_unchanged():
            self._take_back([], looks_everywhere=True)

    def _install(self) -> None:
        program, self._most_atoms = self._program, len(self._world.atoms) + _MOST_NEW_ATOMS
        for index, copy in enumerate(self._copies.all):
            registers = np.zeros(memory.REGISTERS + len(program.unchecked) // 8 + 16, np.int64)
            registers[: memory.REGISTERS] = copy.registers[: memory.REGISTERS]
            registers[memory.EXTERNALS] = program.externals.ctypes.data
            registers[memory.UNCHECKED] = program.unchecked.ctypes.data
            registers[memory.BRANCH_WORDS] = len(program.unchecked) // 8
            registers[memory.DUE] = 0 if index == self._turn else _NEVER
            copy.registers, self._table[1 + index] = registers, registers.ctypes.data
        self._table[0] = 0 if self._is_paused else program.address

    def _give_up(self, why: Exit) -> None:
        self.pause()
        self.obstacle = _obstacle(why)

    def _take_back(self, copies: Sequence[Copy], looks_everywhere: bool) -> None:
        """Load copies that Python has had, and compile again if it has done something new."""
        if self.has_given_up or self._is_paused or not self._step:
            return
        state = self._copies
        try:
            is_whole = not looks_everywhere or state.shared.is_unchanged()
            for copy in copies if is_whole else ():
                is_whole &= state.load(copy, looks_everywhere and not copy.settled.is_unchanged())
            if not is_whole or self._world.version != self._program.version:
                for copy in state.all:
                    state.unload(copy)
                state.load_all()
            if len(self._world.atoms) > self._most_atoms:  # none of which is ever let go
                raise Unsupported("its Python keeps making texts or objects that its steps hold")
            if self._world.version != self._program.version:
                for copy in state.all:
                    copy.is_loaded = False
                self._compile_again()
        except Exception as error:
            self._give_up(_exit_for(error))
        else:
            self._table[0] = self._program.address

    def _compile_again(self) -> None:
        self.compilations += 1
        if self.compilations == _COMPILATIONS_WORTH_A_NOTICE:
            logging.getLogger("rlkit").info(
                "the env is being compiled again, as it is whenever one of its constants first "
                "changes or an attribute takes on a new type. That slows a few iterations."
            )
        self._world.expects_new_texts = self.compilations > _COMPILATIONS_FOR_TEXTS
        try:
            if self.compilations > _MOST_COMPILATIONS:
                raise Unsupported("the types of its attributes keep changing")
            program = Program(self._world, self._copies, not self._is_thread_safe)
            program.finish()
        except BaseException:
            for copy in self._copies.all:
                copy.is_loaded = False
            raise
        self._program = program
        self._install()

    def _take(self, copy: Copy, action: Callable[[], Any], is_step: bool, may_compare: bool) -> Any:
        """Have Python take a step that has exited, or the reset after it."""
        compilations, started = self.compilations, time.perf_counter()
        self._compares = (self._note_exit(copy) if is_step else self._compares) and may_compare
        mode = memory.TRY_STEP if is_step else memory.TRY_RESET
        trial = self._try(copy, mode) if self._compares else None
        (result, _), seconds = self._in_python(copy, action, trial)
        if is_step:
            self._python_seconds.append(seconds)
        is_reset_next = is_step and (result[2] or result[3])
        if trial is not None or not is_reset_next:
            self._take_back([copy], looks_everywhere=trial is None)
        if not self._compares and self.compilations == compilations:
            self._account.seconds += time.perf_counter() - started - seconds
            if not is_reset_next:
                self._judge()
        return result

    def _in_python(self, copy: Copy, action: Callable[[], Any], trial: Trial | None) -> Any:
        """Have Python act on a copy's objects, and compare. Return the result and its seconds."""
        self._copies.unload(copy)
        copy.is_watched = False
        started = time.perf_counter()
        try:
            result = action()
        except BaseException:
            self._take_back([copy], looks_everywhere=True)
            raise
        seconds = time.perf_counter() - started
        if trial is not None:
            try:
                trial.check(result)
            except Difference as difference:
                why = Exit(
                    self._line_of(difference, trial), f"a compiled step differed: {difference}"
                )
                self._give_up(why)
                is_new = self._program.unchecked[trial.branches].any() or not self.steps
                raise rlkit.EnvMismatchError(_obstacle(why), bool(is_new)) from None
            self._program.unchecked[trial.branches] = 0
            self.comparisons += 1
        return result, seconds

    def _try(self, copy: Copy, mode: int) -> Trial | None:
        """Run compiled code and undo it. Return what it did, unless it exited."""
        if not copy.is_loaded:
            return None
        program, address = self._program, copy.registers.ctypes.data
        copy.registers[memory.REGISTERS :] = 0
        if program.run(address, mode):
            return None
        try:
            return Trial(self._copies, copy, mode)
        finally:
            program.run(address, memory.UNDO)

    def _line_of(self, difference: Difference, trial: Trial) -> Line:
        new = [x for x in trial.branches if self._program.unchecked[x]]
        if line := self._world.stores.get(difference.name):
            return line
        if new:
            return self._program.branches[new[-1]]
        env = trial.lane.env
        method = getattr(getattr(env, "unwrapped", env), "step" if trial.is_step else "reset")
        code = getattr(method, "__code__", None)
        return Line(code.co_filename, code.co_firstlineno) if code else Line("", 0)

    def _note_exit(self, copy: Copy) -> bool:
        """Return whether the step is to be compared."""
        if self.has_given_up:
            return False
        registers, all_ = copy.registers, self._copies.all
        number, registers[memory.EXIT] = registers[memory.EXIT], 0
        if is_due := registers[memory.STEPS] >= registers[memory.DUE]:  # the copies take turns
            registers[memory.DUE], self._turn = _NEVER, (self._turn + 1) % len(all_)
            # A comparison reads all of the state, which may hold a long history.
            interval = max(self._interval, 2 * int(registers[memory.TOP] - registers[memory.START]))
            following = all_[self._turn].registers
            following[memory.DUE] = following[memory.STEPS] + max(interval // len(all_), 1)
            self._interval = min(2 * self._interval, _LONGEST_INTERVAL)
        if number >= memory.OUT_OF_MEMORY:
            why = self._program.exits[int(number)]
            self._exits[why] += 1
            self._account.exits[why] += 1
        if number == memory.OUT_OF_MEMORY:
            self._copies.unload(copy)
            copy.is_cramped = True
        unchecked = self._program.unchecked  # which an earlier copy of this tick may have cleared
        is_new = (registers[memory.REGISTERS :].view(np.uint8)[: len(unchecked)] & unchecked).any()
        registers[memory.REGISTERS :] = 0  # or else an exit's own branches would ask again
        is_asked = number == memory.COMPARE and (is_due or is_new)
        return bool(is_asked) or self._wanted.compares_every_step

    def _judge(self) -> None:
        """Give up if the latest exits have cost more than compiled steps have saved."""
        account, count = self._account, self._account.exits.total()
        if count < _EXITS_JUDGED or self.has_given_up or self._wanted.even_if_slower:
            return
        steps, self._account = self.steps - account.first_step, _Account(self.steps)
        saved = steps * median(self._python_seconds or [0])
        if account.seconds + count * _SECONDS_AROUND_AN_EXIT > saved:
            why = account.exits.most_common(1)[0][0]
            what = f"one step in {(steps + count) / count:.0f} needs Python, since {why.what}"
            self._give_up(why._replace(what=what))


class _Account:
    """What some exits in a row have cost, beyond the time of the env's own Python."""

    def __init__(self, first_step: int) -> None:
        self.exits: Counter[Exit] = Counter()
        self.first_step, self.seconds = first_step, 0.0
