"""The guards of one recorded step: whether calling its Python would do what the recording does."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from rlkit.execution.guards.facts import Fact, Facts, agree
from rlkit.execution.guards.reach import OpaqueError, Reach, Way
from rlkit.execution.guards.trace import Trace
from rlkit.execution.kept import anew, outline, tensors_of
from rlkit.execution.python_state import BOOKKEEPING, HOOK_TABLES
from rlkit.execution.recording import Recording, Step

Owners = Callable[[], Iterable[object]]
_TABLES = "_modules", "_parameters", "_buffers"
_IN_PLACE = "Change the tensor in place, as copy_ and lerp_ do."
_MOVE_IT = "Move that to a hook, such as on_iteration_end, which runs between steps."


class Review(NamedTuple):
    """What the guards make of a call."""

    problem: str | None
    """Why a replay could not stand in for it."""
    is_proved: bool
    """Whether all that it can reach was watched during the call."""
    had_another_start: bool
    """Whether its state differed from the last call's, which excuses another recording."""


class StepGuards:
    """Facts about all that a step's Python can read, and the values that it leaves behind."""

    def __init__(self, step: Step, owners: Owners) -> None:
        self._step, self._owners = step, owners
        self.changes: Counter[str] = Counter()
        """How often other code has changed each thing, with the line that reads it."""
        self._forget()

    def _forget(self) -> None:
        self._trace: Trace | None = None
        self.watch_users_code = False
        self._direct = self._indirect = Facts(())
        self._kept: list[Fact] = []
        """The places that steps fill with their results, and what the latest call left there."""
        self._starts: set[Hashable] = set()
        """What those places have held before calls that made this recording."""

    def hold(self, thoroughly: bool) -> bool:
        """Unless `thoroughly`, skip what only library code reads, like a layer's settings."""
        if (thoroughly or self.watch_users_code) and not self._direct.hold():
            return False
        if thoroughly and not self._indirect.hold():
            return False
        return not self._kept or _outlines(fact.read() for fact in self._kept) in self._starts

    @property
    def leave_nothing(self) -> bool:
        """Whether a call changes nothing but tensors."""
        return not self._kept

    @property
    def allow_repeats(self) -> bool:
        """Whether they hold right after a call."""
        return not self._kept or _outlines(fact.value for fact in self._kept) in self._starts

    def leavings(self) -> Callable[[], None]:
        """Return a function that leaves behind what the latest call did, with new tensors."""
        left: list[tuple[Any, Any]] = [
            (fact.write, fact.read()) for fact in self._kept if fact.write
        ]

        def leave() -> None:
            for write, value in left:
                write(anew(value))

        return leave

    def look(self) -> list[Any]:
        """Return the state before a call, for its `review`."""
        return [fact.read() for fact in self._facts]

    def review(self, before: list[Any], recording: Recording, is_the_same: bool) -> Review:
        """Compare the state after a call with that before, and guard the next call."""
        trace, known = recording.trace, {fact.place for fact in self._kept}
        is_proved = self._trace is not None and trace.is_within(self._trace)
        problem, has_changed = None, self._trace is None
        kept: dict[Hashable, tuple[Fact, Any]] = {}
        for fact, was in zip(self._facts, before, strict=True):
            is_untouched, is_kept = agree(fact, was, now := fact.read()), fact.place in known
            if is_untouched and not is_kept and agree(fact, was, fact.value):
                continue
            if is_untouched and (tensors := list(tensors_of(now))):
                # Another step's results count only by their shapes, unless this one uses them.
                if fact.place and not any(map(recording.has_read, tensors)):
                    kept[fact.place] = fact._replace(value=now, write=None), was
                    continue
            elif (is_kept or not is_untouched) and _is_left_each_time(fact, was, now, recording):
                kept[fact.place] = fact._replace(value=now), was
                continue
            if is_untouched:
                has_changed = True
                where = f" ({trace.names[fact.name]})" if fact.name in trace.names else ""
                self.changes[fact.path + where] += 1
            else:
                problem = problem or _effect(fact, was, trace)
        start = _outlines(was for _, was in kept.values())
        are_alike = is_the_same and not has_changed and known == kept.keys()
        is_known = start in self._starts
        try:
            reach = _TorchReach(trace, [self._step, *self._owners()], kept.keys())
        except OpaqueError as error:
            self._forget()
            return Review(f"it {error}{_at(trace, error.name)}. {error.fix}", False, has_changed)
        self._trace, self._kept = trace, [fact for fact, _ in kept.values()]
        self.watch_users_code = bool(trace.functions)
        self._direct, self._indirect = Facts(reach.direct), Facts(reach.indirect)
        self._starts = (self._starts if are_alike else set()) | {start}
        if not trace.is_whole:
            problem = "a debugger has stopped in it."
        return Review(problem, is_proved and not has_changed, has_changed or not is_known)

    @property
    def _facts(self) -> list[Fact]:
        return [*self._kept, *self._direct.all, *self._indirect.all]


def _outlines(values: Iterable[Any]) -> Hashable:
    return tuple(map(outline, values))


def _at(trace: Trace, name: str) -> str:
    return f", at {trace.names[name]}" if name in trace.names else ""


def _effect(fact: Fact, was: Any, trace: Trace) -> str:
    name = fact.name if fact.name in trace.names else "data"  # as in `p.data = ...`
    is_a_tensor = isinstance(was, Tensor) or name == "data"
    return f"it changes {fact.path}{_at(trace, name)}. {_IN_PLACE if is_a_tensor else _MOVE_IT}"


def _is_left_each_time(fact: Fact, was: Any, now: Any, recording: Recording) -> bool:
    """Return whether this call left what the last one did, with no use of the tensors before."""
    if fact.write is None or outline(now) != outline(fact.value):
        return False
    pairs = list(zip(tensors_of(now), tensors_of(fact.value), strict=True))
    # Such as the step's input, whose memory is the same in each call.
    views = [x for x, last in pairs if x.is_set_to(last)]
    return all(recording.has_made(x) or x.is_set_to(last) for x, last in pairs) and not any(
        recording.has_read(x) and not any(x.is_set_to(view) for view in views)
        for x in tensors_of(was)
    )


class _TorchReach(Reach):
    """Also follows tensors, whose values are the recording's business, and modules."""

    CONSTANTS = (
        *Reach.CONSTANTS,
        *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
        *(torch.finfo, torch.iinfo, torch._ops.OpOverload, torch._ops.OpOverloadPacket),
    )

    def __init__(self, trace: Trace, owners: list[object], skipped: Collection[Hashable]) -> None:
        self._owners = set(map(id, owners))
        super().__init__(trace, owners, skipped)
        way = Way("torch's settings", "", is_direct=False)
        self.measure(torch.get_default_dtype, way)
        self.measure(partial(getattr, torch.distributions.Distribution, "_validate_args"), way)
        for name in HOOK_TABLES:
            self.measure(getattr(torch_module, f"_global{name}").__len__, way)

    def roots(self) -> Iterable[object]:
        return [x for n in HOOK_TABLES for x in getattr(torch_module, f"_global{n}").values()]

    def is_part_of_the_step(self, thing: Any) -> bool:
        return isinstance(thing, nn.Module) or id(thing) in self._owners

    def visit(self, thing: Any, way: Way) -> None:
        if issubclass(type(thing), Tensor):
            self._tensor(thing, way)
        elif issubclass(type(thing), nn.Module):
            self._layer(thing, way)
        else:
            super().visit(thing, way)

    def _tensor(self, tensor: Tensor, way: Way) -> None:
        if tensor.layout == torch.strided and type(tensor) in (Tensor, nn.Parameter):
            self.measure(tensor.data_ptr, way)
        self.attributes(vars(tensor), way)
        if not (tensor.is_leaf and tensor.is_floating_point()):
            return
        way = way._replace(is_direct=False)
        self.measure(partial(getattr, tensor, "requires_grad"), way)
        if tensor.requires_grad:
            # A gradient that is a view of a flat buffer is put back there before each iteration.
            own = ["grad"] if tensor.grad is None or tensor.grad._base is None else []
            for name in ("_backward_hooks", "_post_accumulate_grad_hooks", *own):
                self.attribute(tensor, name, way.to(name, is_direct=False))

    def _layer(self, layer: nn.Module, way: Way) -> None:
        way, table = Way(type(layer).__name__, way.name), vars(layer)
        indirect = way._replace(is_direct=False)
        self.instance(layer, way, skipped=BOOKKEEPING)
        for name in HOOK_TABLES:
            self.items(table[name], indirect)
        for entries in (table[name] for name in _TABLES):
            if not isinstance(entries, dict):
                raise OpaqueError(f"uses {way.path}, whose state is TorchScript's", way.name)
            self.measure(entries.__len__, indirect)
            for name in entries:
                self.entry(entries, name, way.to(name, is_direct=False))
