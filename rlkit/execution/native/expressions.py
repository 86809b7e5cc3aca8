"""Expressions: what a loop computes for one element, built with Python's operators."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import torch

from rlkit.execution.refs import Ref, Shape

DTYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "i8",
    torch.bool: "i1",
}
"""Those that are compiled, with their names in LLVM."""

COUNTER = -1
"""A buffer that is no memory. Loading from it gives the address itself."""


class NotLoweredError(Exception):
    """An operation is beyond the compiler, so torch has to run it."""

    def __init__(self, reason: str = "no rule for these arguments") -> None:
        super().__init__(reason)


class Indexed(NamedTuple):
    """Elements whose addresses are those of `base`, plus offsets that are read from a tensor."""

    base: Ref
    whole: Ref
    """Everything that the offsets can reach."""


def _operator(name: str, is_reflected: bool = False) -> Callable[["Expr", Any], "Expr"]:
    def apply(self: "Expr", other: Any) -> "Expr":
        other = expression(other, self.dtype)
        dtype = torch.bool if name in ("lt", "le", "eq", "ne") else self.dtype
        return Expr(name, dtype, *((other, self) if is_reflected else (self, other)))

    return apply


class Expr:
    """An operator on other expressions. The right operand is converted to the type of the left."""

    __slots__ = ("detail", "dtype", "operands", "operator", "shape")

    def __init__(
        self, operator: str, dtype: torch.dtype, *operands: "Expr", detail: Any = None
    ) -> None:
        self.operator, self.dtype, self.operands, self.detail = operator, dtype, operands, detail
        self.shape: Shape = reduce(broadcast, [x.shape for x in operands], ())

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    equals, differs, truncated_remainder = _operator("eq"), _operator("ne"), _operator("rem")

    def __neg__(self) -> "Expr":
        return self * -1 if self.dtype.is_floating_point else 0 - self

    def __invert__(self) -> "Expr":
        return self ^ (1 if self.dtype == torch.bool else 255 if self.dtype == torch.uint8 else -1)

    def is_nan(self) -> "Expr":
        return self.differs(self)

    def to(self, dtype: torch.dtype) -> "Expr":
        if dtype == self.dtype:
            return self
        if self.operator == "cast" and self.operands[0].dtype == torch.bool:
            return self.operands[0].to(dtype)
        if dtype == torch.bool:
            return self.differs(0)
        if self.dtype.is_floating_point and dtype.itemsize < 4:
            return self.to(torch.int64).to(dtype)
        return Expr("cast", dtype, self)

    def bits_as(self, dtype: torch.dtype) -> "Expr":
        return Expr("bitcast", dtype, self)

    def call(self, intrinsic: str, *others: Any) -> "Expr":
        operands = (expression(other, self.dtype) for other in others)
        return Expr("call", self.dtype, self, *operands, detail=intrinsic)

    def provided(self, condition: "Expr") -> "Expr":
        """Return this value, and make the step fail wherever the condition is false."""
        return Expr("provided", self.dtype, self, condition)


def expression(value: Any, dtype: torch.dtype) -> Expr:
    """Convert an expression, a `Ref` or a number to an expression of this type."""
    if isinstance(value, Expr | Ref):
        return (load(value) if isinstance(value, Ref) else value).to(dtype)
    if isinstance(value, complex):
        raise NotLoweredError
    if dtype.is_floating_point:  # as text, since -0.0 equals 0.0 and NaN equals nothing
        return Expr("constant", dtype, detail=float(value).hex())
    if dtype != torch.bool and not torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max:
        raise NotLoweredError
    return Expr("constant", dtype, detail=int(bool(value) if dtype == torch.bool else value))


def load(ref: Ref) -> Expr:
    loaded = Expr("counter" if ref.buffer == COUNTER else "load", ref.dtype, detail=ref)
    loaded.shape = ref.shape
    return loaded


def gather(source: Indexed, offset: Expr) -> Expr:
    gathered = Expr("gather", source.base.dtype, offset, detail=source)
    gathered.shape = broadcast(source.base.shape, offset.shape)
    return gathered


def position(shape: Shape, axes: list[int]) -> Expr:
    """Return each element's number when only these axes are counted."""
    strides, count = [0] * len(shape), 1
    for axis in reversed(axes):
        strides[axis], count = count, count * shape[axis]
    return load(Ref(COUNTER, 0, shape, tuple(strides), torch.int64))


def where(condition: Expr, chosen: Any, other: Any) -> Expr:
    dtype = chosen.dtype if isinstance(chosen, Expr) else other.dtype
    operands = expression(chosen, dtype), expression(other, dtype)
    return Expr("select", dtype, condition.to(torch.bool), *operands)


def broadcast(first: Shape, second: Shape) -> Shape:
    if first == second or not second:
        return first
    extra = len(first) - len(second)
    pairs = zip((1,) * -extra + first, (1,) * extra + second, strict=True)
    return tuple(b if a == 1 else a for a, b in pairs)
