"""References to strided memory, which stand for tensors in a recording."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

Shape = tuple[int, ...]


class Ref(NamedTuple):
    """A tensor as a place in a numbered buffer. The offset and the strides count bytes."""

    buffer: int
    offset: int
    shape: Shape
    strides: Shape
    dtype: torch.dtype

    @classmethod
    def dense(cls, buffer: int, shape: Sequence[int], dtype: torch.dtype) -> "Ref":
        strides = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(buffer, 0, tuple(shape), tuple(strides), dtype)

    @classmethod
    def of(cls, tensor: Tensor, buffer: int) -> "Ref":
        size = tensor.element_size()
        strides = tuple([size * stride for stride in tensor.stride()])
        offset = size * int(tensor.storage_offset())
        return cls(buffer, offset, tuple(tensor.shape), strides, tensor.dtype)

    def __str__(self) -> str:
        return f"#{self.buffer}{list(self.shape)}"

    def anywhere(self) -> "Ref":
        """Return its layout, without its place."""
        return Ref(0, 0, self.shape, self.strides, self.dtype)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The size and the stride of each axis."""
        return list(zip(self.shape, self.strides, strict=True))

    def with_axes(self, axes: Sequence[tuple[int, int]]) -> "Ref":
        shape, strides = zip(*axes, strict=True) if axes else ((), ())
        return Ref(self.buffer, self.offset, shape, strides, self.dtype)

    def tensor_on(self, storage: UntypedStorage, start: int = 0) -> Tensor:
        """Return the tensor that this is, if its buffer begins `start` bytes into `storage`."""
        size, blank = self.dtype.itemsize, torch.empty(0, dtype=self.dtype, device=storage.device)
        strides = [stride // size for stride in self.strides]
        return blank.set_(storage, (start + self.offset) // size, self.shape, strides)

    def expand(self, shape: Shape) -> "Ref":
        strides = [0 if size == 1 else stride for size, stride in self.axes]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(strides)), *strides))

    def narrow(self, axis: int, start: int, length: int) -> "Ref":
        shape = list(self.shape)
        shape[axis] = length
        return self._replace(offset=self.offset + start * self.strides[axis], shape=tuple(shape))

    def unsqueeze(self, axis: int) -> "Ref":
        axes = self.axes
        axes.insert(axis % (len(axes) + 1), (1, 0))
        return self.with_axes(axes)

    def transposed(self) -> "Ref":
        *others, rows, columns = self.axes
        return self.with_axes([*others, columns, rows])

    def permuted(self, order: Sequence[int]) -> "Ref":
        return self.with_axes([(self.shape[axis], self.strides[axis]) for axis in order])

    def unflattened(self, axis: int, parts: int) -> "Ref":
        """Split an axis in two, of which the first has this length."""
        axes, length = self.axes, self.shape[axis] // parts
        axes[axis : axis + 1] = (parts, length * self.strides[axis]), (length, self.strides[axis])
        return self.with_axes(axes)

    def channels_last(self) -> "Ref":
        """Return a dense tensor of this shape in this buffer, whose axis 1 is the innermost."""
        rows, channels, *space = self.shape
        dense = Ref.dense(self.buffer, [rows, *space, channels], self.dtype)
        return dense.permuted([0, -1, *range(1, len(space) + 1)])

    def collapsed(self) -> "Ref":
        """Return the same elements in the same order, on as few axes as possible."""
        axes: list[tuple[int, int]] = []
        for size, stride in self.axes:
            if axes and axes[-1][1] == size * stride:
                axes[-1] = axes[-1][0] * size, stride
            elif size != 1:
                axes.append((size, stride))
        return self.with_axes(axes)

    def subdivided(self, shape: Shape) -> "Ref":
        """Undo `collapsed`, as far as it takes to have this shape."""
        axes, strides, left, stride = self.axes, [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = axes.pop()
            strides.append(stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def may_overlap(self, other: "Ref") -> bool:
        if self.buffer != other.buffer:
            return False
        (start, end), (other_start, other_end) = self._span(), other._span()
        if end <= other_start or other_end <= start:
            return False
        # Different columns of one matrix interleave, and still have no element in common.
        for period in filter(None, self.strides):
            (start, end), (other_start, other_end) = self._span(period), other._span(period)
            if max(end, other_end) <= period and (end <= other_start or other_end <= start):
                return False
        return True

    def _span(self, period: int = 0) -> tuple[int, int]:
        """Return the range of bytes that it touches, modulo `period` if there is one."""
        start = self.offset % period if period else self.offset
        reach = sum(
            (size - 1) * stride for size, stride in self.axes if not period or stride % period
        )
        return start, start + reach + self.dtype.itemsize


def map_refs(function: Callable[[Ref], Any], value: Any) -> Any:
    """Replace each ref, however deep in lists and dicts."""
    if isinstance(value, dict):
        return {name: map_refs(function, part) for name, part in value.items()}
    if isinstance(value, list):
        return [map_refs(function, part) for part in value]
    return function(value) if isinstance(value, Ref) else value


def common_shape(first: Shape, second: Shape) -> Shape | None:
    """Return the shortest shape that both can be subdivided into, if there is one."""
    if first == second:
        return first
    if math.prod(first) != math.prod(second):
        return None
    cuts = {math.prod(shape[:end]) for shape in (first, second) for end in range(len(shape) + 1)}
    pairs = list(zip(sorted(cuts), sorted(cuts)[1:], strict=False))
    if any(later % earlier for earlier, later in pairs):
        return None
    return tuple(later // earlier for earlier, later in pairs)
