"""A small writer of LLVM's textual IR, with explicit vectors and counted loops.

LLVM's optimiser is never run on it, which would take most of the time of a compilation.
"""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from rlkit.execution.native.expressions import DTYPES

Index = int | str
"""A number, or the name of an i64 in the function."""


class Value(NamedTuple):
    """A typed value in LLVM's IR."""

    name: str
    dtype: torch.dtype
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Carried = list[Value]
"""What one iteration of a loop hands to the next."""


def type_of(dtype: torch.dtype, lanes: int) -> str:
    return DTYPES[dtype] if lanes == 1 else f"<{lanes} x {DTYPES[dtype]}>"


def constant(number: float, dtype: torch.dtype, lanes: int = 1) -> Value:
    text = str(number)
    if dtype.is_floating_point:  # as the bits of the double that equals it
        rounded = torch.tensor(number, dtype=torch.float64).to(dtype).item()
        text = f"0x{struct.pack('>d', rounded).hex()}"
    return Value(text if lanes == 1 else f"splat ({DTYPES[dtype]} {text})", dtype, lanes)


class Kernel:
    """A function of a table of addresses and a scratch area, which returns 0 unless it fails."""

    def __init__(self, arguments: int) -> None:
        self._lines, self._block = ["entry:"], "entry"
        places = [self.advance("%arguments", index, 8) for index in range(arguments)]
        self.pointers = [self.emit(f"load ptr, ptr {place}") for place in places]

    def text(self) -> str:
        header = "define i64 @KERNEL(ptr %arguments, ptr %scratch) nounwind {"
        return "\n".join([header, *self._lines, "ret i64 0", "failed:", "ret i64 1", "}"])

    def emit(self, instruction: str) -> str:
        self._lines.append(f"{(name := f'%v{len(self._lines)}')} = {instruction}")
        return name

    def value(self, instruction: str, dtype: torch.dtype, lanes: int = 1) -> Value:
        return Value(self.emit(instruction), dtype, lanes)

    def call(self, intrinsic: str, *operands: Value) -> Value:
        first, listed = operands[0], ", ".join(map(str, operands))
        return first._replace(name=self.emit(f"call {first.type} @llvm.{intrinsic}({listed})"))

    def convert(self, instruction: str, x: Value, dtype: torch.dtype) -> Value:
        return self.value(f"{instruction} {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)

    def require(self, condition: Value) -> None:
        if condition.lanes > 1:
            condition = self.value(f"call i1 @llvm.vector.reduce.and({condition})", torch.bool)
        self._branch(f"br {condition}, label %{{}}, label %failed")

    def return_if(self, condition: Value, body: Callable[[], object]) -> None:
        """If the condition holds, run the body in place of the rest of the function."""
        otherwise = f"otherwise{len(self._lines)}"
        self._branch(f"br {condition}, label %{{}}, label %{otherwise}")
        body()
        self._lines += ["ret i64 0", f"{otherwise}:"]
        self._block = otherwise

    # Loops

    def for_each_bit(self, bits: Value, body: Callable[[Index], object]) -> None:
        """Run the body with the place of each bit that is set in an i64, from the lowest."""
        before, done = self._block, f"done{len(self._lines)}"
        is_empty = self.emit(f"icmp eq {bits}, 0")
        self._branch(f"br i1 {is_empty}, label %{done}, label %{{}}")
        head, line, left = self._block, len(self._lines), self.emit("phi i64")
        body(self.emit(f"call i64 @llvm.cttz(i64 {left}, i1 true)"))
        rest = self.emit(f"and i64 {left}, {self.emit(f'sub i64 {left}, 1')}")
        self._lines[line] += f" [{bits.name}, %{before}], [{rest}, %{self._block}]"
        is_over = self.emit(f"icmp eq i64 {rest}, 0")
        self._lines += [f"br i1 {is_over}, label %{done}, label %{head}", f"{done}:"]
        self._block = done

    def repeat(
        self, count: int, step: int, body: Callable[[Index, Carried], Carried], carried: Carried
    ) -> Carried:
        """Run the body at 0, `step`, and so on, `count` times."""
        if count < 2:
            return body(0, carried) if count else carried
        before = self._block
        self._branch("br label %{}")
        head, first = self._block, len(self._lines)
        index = self.emit("phi i64")
        phis = [x._replace(name=self.emit(f"phi {x.type}")) for x in carried]
        results = body(index, phis)
        following = self.emit(f"add nsw i64 {index}, {step}")
        pairs = [(0, following), *((x.name, y.name) for x, y in zip(carried, results, strict=True))]
        for line, (initial, later) in enumerate(pairs, first):
            self._lines[line] += f" [{initial}, %{before}], [{later}, %{self._block}]"
        is_over = self.emit(f"icmp eq i64 {following}, {count * step}")
        self._branch(f"br i1 {is_over}, label %{{}}, label %{head}")
        return results

    def in_chunks(
        self, size: int, step: int, body: Callable[[Index, int, Carried], Carried], carried: Carried
    ) -> Carried:
        """Run the body with the start and the length of each chunk. The last may be short."""
        carried = self.repeat(size // step, step, lambda i, x: body(i, step, x), carried)
        return body(size - size % step, size % step, carried) if size % step else carried

    def _branch(self, instruction: str) -> None:
        """End the block with an instruction that has a gap for the next block's name."""
        self._block = f"block{len(self._lines)}"
        self._lines += [instruction.format(self._block), f"{self._block}:"]

    # Vectors

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if not x.name.startswith("%"):
            return Value(f"splat ({x})", x.dtype, lanes)
        vector = self.value(f"insertelement {type_of(x.dtype, 2)} poison, {x}, i32 0", x.dtype, 2)
        return self.shuffle(vector, vector, [0] * lanes)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.value(f"shufflevector {first}, {second}, {mask}", first.dtype, len(lanes))

    def joined(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = Value("poison", scalars[0].dtype, len(scalars))
        for lane, x in enumerate(scalars):
            vector = vector._replace(name=self.emit(f"insertelement {vector}, {x}, i32 {lane}"))
        return vector

    def lane(self, x: Value, lane: int) -> Value:
        return x if x.lanes == 1 else self.value(f"extractelement {x}, i32 {lane}", x.dtype)

    # Memory

    def advance(self, pointer: str, index: Index, stride: int) -> str:
        if not (index and stride):
            return pointer
        return self.emit(f"getelementptr [{stride} x i8], ptr {pointer}, i64 {index}")

    def load(self, pointer: str, dtype: torch.dtype, stride: int = 0, lanes: int = 1) -> Value:
        """Load from memory. With a stride of 0, the result is a scalar."""
        if dtype == torch.bool:
            return self.convert("trunc", self.load(pointer, torch.uint8, stride, lanes), dtype)
        size, lanes = dtype.itemsize, lanes if stride else 1
        if lanes == 1 or stride == size:
            instruction = f"load {type_of(dtype, lanes)}, ptr {pointer}, align {size}"
            return self.value(instruction, dtype, lanes)
        if stride == 2 * size:
            both = self.load(pointer, dtype, size, 2 * lanes - 1)
            return self.shuffle(both, both, range(0, 2 * lanes, 2))
        places = [self.advance(pointer, lane, stride) for lane in range(lanes)]
        return self.joined([self.load(place, dtype) for place in places])

    def store(self, pointer: str, x: Value, stride: int = 0) -> None:
        if x.dtype == torch.bool:
            x = self.convert("zext", x, torch.uint8)
        if x.lanes == 1 or stride == x.dtype.itemsize:
            self._lines.append(f"store {x}, ptr {pointer}, align {x.dtype.itemsize}")
            return
        for lane in range(x.lanes):
            self.store(self.advance(pointer, lane, stride), self.lane(x, lane))
