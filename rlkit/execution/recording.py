"""A recording: the tensor operations of one call of a step, backward ones included.

Operations are recorded below autograd, on real tensors. Each tensor is then a buffer, an offset and
strides, so that views need no code and second derivatives are operations like any other.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import cycle, pairwise
from typing import Any, NamedTuple
from weakref import ref as weak

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from rlkit.execution.exchange import EXCHANGE, exchanging
from rlkit.execution.obstacles import Line, Obstacles, calling_line
from rlkit.execution.refs import Ref
from rlkit.seeding import torch_generators

Step = Callable[[], None]
"""It takes no arguments, changes tensors only in place, and reads none of them in Python."""

_aten = torch.ops.aten
_COMPARED_AT_ONCE = 2**20


class Operation(NamedTuple):
    """One call of a torch operator, with a `Ref` in the place of each tensor."""

    operator: Any
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[Ref | None]
    changed: list[Ref]
    """The arguments that it writes to."""


class Recording:
    """Making it calls the step, whose effects stay until `undo`."""

    def __init__(self, step: Step, for_cuda: bool = False, device: str = "cpu") -> None:
        """With `for_cuda`, tensors on the host are obstacles too."""
        self.operations: list[Operation] = []
        self.lines: list[Line] = []
        """The source of each operation."""
        self.sizes: list[int] = []
        """The bytes of each buffer."""
        self.storages: dict[int, UntypedStorage] = {}
        """The memory of the buffers that outlive the step. The others are temporary."""
        self._identities: dict[int, int | bytes] = {}
        """Of each buffer that the step did not compute: its address, or a constant's bytes."""
        self._live: dict[int, tuple[weak[UntypedStorage], int]] = {}
        self._before: dict[int, UntypedStorage] = {}
        self._changed: dict[Ref, Line] = {}
        self._device = device
        self._random_states: dict[torch.Generator, Tensor] = {}
        self.received: list[Tensor] = []
        """What the other learners added, in each exchange."""
        self._obstacles = Obstacles(for_cuda)
        with _Watcher(self._record), self._obstacles:
            step()
        survivors = {buffer: storage() for storage, buffer in self._live.values()}
        kept = {b: x for b, x in survivors.items() if x is not None and b not in self.storages}
        self.keeps_tensors = bool(kept)
        """Whether Python holds on to a tensor that the step made, which a replay then rewrites."""
        self.storages |= kept
        self._look_for_hidden_aliases()
        self.obstacle = self._obstacles.first
        """Why it cannot be replayed, if it cannot."""

    def undo(self) -> None:
        """Put the tensors that the step changed, and torch's generator, back as they were."""
        for buffer, before in self._before.items():
            self.storages[buffer].copy_(before)
        for generator, state in self._random_states.items():
            generator.set_state(state)

    @contextmanager
    def on_trial(self) -> Iterator[Callable[[Step], Line | None]]:
        """Whatever is replayed in this block, the recorded call's own results are put back.

        It gives a function that runs a replay from the state before that call, and returns the line
        that wrote a tensor on which the two disagree. Other learners take no part.
        """
        eager = {buffer: self.storages[buffer].clone() for buffer in self._before}
        random_states = {each: each.get_state() for each in self._random_states}
        received = cycle(self.received)

        def disagreement(replay: Step) -> Line | None:
            self.undo()
            replay()
            for ref, line in self._changed.items():
                versions = (self._before, eager, self.storages)
                if not _agree(*(ref.tensor_on(each[ref.buffer]) for each in versions)):
                    return line
            return None

        try:
            with exchanging(lambda tensor: tensor.add_(next(received))):
                yield disagreement
        finally:
            for buffer, storage in eager.items():
                self.storages[buffer].copy_(storage)
            for generator, state in random_states.items():
                generator.set_state(state)

    def forget_changes(self) -> None:
        """Free the copies that `undo` and `on_trial` need."""
        self._before, self._changed, self.received = {}, {}, []

    def first_difference(self, earlier: "Recording") -> Line | None:
        """Return the first line at which this call did something else than an earlier one."""
        moved = {b for b, x in self._identities.items() if earlier._identities.get(b) != x}
        for own, other, line in zip(self.operations, earlier.operations, self.lines, strict=False):
            # NaN differs from itself, but its text does not.
            if own != other and repr(own) != repr(other):
                return line
            if moved and any(ref.buffer in moved for ref in refs_in([own.args, own.kwargs])):
                return line
        shorter, longer = sorted([self.lines, earlier.lines], key=len)
        return longer[len(shorter)] if len(longer) > len(shorter) else None

    def _record(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if operator is _aten.lift_fresh.default and args[0].untyped_storage().resizable():
            return self._record_constant(args[0])
        if operator is _aten.lift_fresh.default:
            self._obstacles.note_host_data()
        is_view, written = _describe(operator)
        if is_view or _has_no_memory(operator, args, kwargs):
            return operator(*args, **kwargs)
        self._obstacles.inspect(operator, args, kwargs)
        own_args = self._refs(args)
        own_kwargs = {name: self._refs(value) for name, value in kwargs.items()}
        given = dict(enumerate(own_args)) | own_kwargs if written else {}
        changed = list(refs_in([given.get(key) for key in written]))
        line = calling_line()
        if not self._random_states and torch.Tag.nondeterministic_seeded in operator.tags:
            # Only now: another thread may be using them.
            self._random_states = {x: x.get_state() for x in torch_generators(self._device)}
        for ref in changed:
            if ref.buffer in self.storages:
                self._changed.setdefault(ref, line)
                if ref.buffer not in self._before:
                    self._before[ref.buffer] = self.storages[ref.buffer].clone()
        own_part = args[0].clone() if operator is EXCHANGE else None
        result, known = operator(*args, **kwargs), len(self.sizes)
        if own_part is not None:
            self.received.append(args[0] - own_part)
        results = [self._ref(x, is_result=True) if x is not None else x for x in tensors_in(result)]
        if "out" in kwargs and results != changed:
            self._obstacles.note("resizes a tensor that it gives as out=")
        # Some operators return views without saying so.
        if changed or not any(results) or len(self.sizes) > known:
            self.operations.append(Operation(operator, own_args, own_kwargs, results, changed))
            self.lines.append(line)
        return result

    def _record_constant(self, tensor: Tensor) -> Tensor:
        """Record a `torch.tensor(...)`. The step gets a copy, which it is free to change."""
        content = tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes()
        self._identities[self._ref(tensor).buffer] = content
        return self._record(_aten.clone.default, [tensor], {})

    def _refs(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._ref(value)
        if isinstance(value, torch.Generator):
            self._obstacles.note("draws from a generator of its own")
        return [self._refs(x) for x in value] if isinstance(value, list | tuple) else value

    def _ref(self, tensor: Tensor, is_result: bool = False) -> Ref:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            self._obstacles.note("uses a sparse, nested or quantised tensor")
            return Ref.dense(0, [0], torch.uint8)
        if tensor._is_zerotensor():
            zero = torch.zeros((), dtype=tensor.dtype, device=tensor.device)
            self._identities[(ref := self._ref(zero)).buffer] = b""
            return ref.expand(tuple(tensor.shape))
        storage = tensor.untyped_storage()
        seen, buffer = self._live.get(id(storage), (None, len(self.sizes)))
        if seen is None or seen() is not storage:
            buffer = len(self.sizes)
            self._live[id(storage)] = weak(storage), buffer
            self.sizes.append(0)
            if not is_result:
                self.storages[buffer] = storage
                with suppress(RuntimeError):  # a subclass of Tensor may have no memory
                    self._identities[buffer] = storage.data_ptr()
                if buffer not in self._identities:
                    self._obstacles.note(f"uses a {type(tensor).__name__}")
        self.sizes[buffer] = max(self.sizes[buffer], storage.nbytes())
        size = tensor.element_size()
        strides = tuple([size * stride for stride in tensor.stride()])
        return Ref(
            buffer, size * int(tensor.storage_offset()), tuple(tensor.shape), strides, tensor.dtype
        )

    def _look_for_hidden_aliases(self) -> None:
        """Two calls of `torch.from_numpy` on one array give buffers that seem to be independent."""
        starts = [
            (x, b) for b, x in self._identities.items() if isinstance(x, int) and self.sizes[b]
        ]
        for (start, buffer), (next_start, other) in pairwise(sorted(starts)):
            if start + self.sizes[buffer] > next_start and self._before.keys() & {buffer, other}:
                self._obstacles.note("writes to an array that it has turned into two tensors")


def as_when_recorded() -> TorchDispatchMode:
    """Return a mode in which torch runs the operations that a recording has seen.

    Outside any mode some gradients, such as `cumprod`'s, take formulas that read tensors' values.
    """
    return _Watcher(lambda operator, args, kwargs: operator(*args, **kwargs))


class _Watcher(TorchDispatchMode):
    def __init__(self, record: Callable[..., Any]) -> None:
        super().__init__()
        self._record = record

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._record(func, args, kwargs or {})


@cache
def _describe(operator: Any) -> tuple[bool, list[int | str]]:
    """Return whether it only makes a view, and the positions and names of what it writes to."""
    # SchemaInfo also knows that batch norm writes to its statistics, which its schema omits.
    info, arguments = torch._C._SchemaInfo(operator._schema), operator._schema.arguments
    written = [(i, x.name) for i, x in enumerate(arguments) if info.is_mutable(x.name)]
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    return is_view, [key for keys in written for key in keys]


def _has_no_memory(operator: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Autograd has tensors of zeros that take no memory, and finds their shapes on meta tensors."""
    is_meta = getattr(args[0], "is_meta", False) if args else False
    is_meta |= kwargs.get("device") == torch.device("meta")
    return is_meta or operator is _aten._efficientzerotensor.default


def _agree(before: Tensor, expected: Tensor, actual: Tensor) -> bool:
    """Return whether they agree up to rounding, which Adam magnifies for tiny gradients."""
    # In parts, since a tape's temporaries would be several times its size.
    rows = max(1, _COMPARED_AT_ONCE * expected.shape[:1].numel() // max(1, expected.numel()))
    parts = zip(*(torch.atleast_1d(x).split(rows) for x in (before, expected, actual)), strict=True)
    if not expected.is_floating_point():
        wrong, changed = sum(torch.stack([(e != a).sum(), (e != b).sum()]) for b, e, a in parts)
        return bool(wrong <= 0.01 * changed)
    gap, movement, size = torch.stack([_norms(*part) for part in parts]).norm(dim=0)
    return bool(gap <= 0.05 * movement + 1e-5 * size + 1e-6)


def _norms(before: Tensor, expected: Tensor, actual: Tensor) -> Tensor:
    """Of the gap, the movement and the result. The gap is NaN if only one is finite."""
    is_finite = expected.isfinite()
    gap, *others = (
        x.where(is_finite & x.isfinite(), 0).norm(dtype=torch.float64)
        for x in (actual - expected, expected - before, expected)
    )
    return torch.stack([gap.where((is_finite == actual.isfinite()).all(), math.nan), *others])


def tensors_in(result: Any) -> list[Tensor | None]:
    """Flatten what an operator returned."""
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in tensors_in(part)]
    return [result if isinstance(result, Tensor) else None]


def refs_in(value: Any) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from refs_in(part)
