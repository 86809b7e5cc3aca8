"""Mathematical functions of expressions.

In float32 they are polynomials, which vectorise. In float64 they call the C library. Either way
NaN and infinity come out where torch gives them.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from rlkit.execution.native.expressions import Expr, NotLoweredError, expression, where

_LN2_HEAD = 355 / 512  # so few bits that its multiples are exact
_LN2_TAIL = math.log(2) - _LN2_HEAD
_ROUNDER = 1.5 * 2**23  # a sum with it is rounded to a whole number, which ends its bits
_SQRT_HALF_BITS, _LEAST_NORMAL = 0x3F3504F3, 2.0**-126

# tanh(x) = x P(x^2) / Q(x^2) on [-9, 9]: a minimax fit with a relative error of 2.2e-8.
_TANH_P = 1, 0.133839804, 0.0034989962, 2.06612646e-5, 1.34198249e-8
_TANH_Q = 1, 0.467173019, 0.0258902068, 3.29103858e-4, 7.80473057e-7
# The 16th root of 1 - tanh(x) on [5, 9.2], by least squares.
_TANH_TAIL = 1.03492905, -0.124330213, 0.00658340523, -0.000151262571
# erfc(x) exp(x^2) / t in powers of t - 1/2, with t = 1 / (1 + x / 2), by least squares.
_ERFC_TERMS = (
    0.510791357,
    0.687160957,
    0.558943099,
    0.145741321,
    -0.17202319,
    -0.102921922,
    0.0973487184,
    0.0462613414,
    -0.067470297,
    0.01204861,
)
# Abramowitz and Stegun, formula 7.1.26, which is within 1.5e-7.
_ERF_SCALE = 0.3275911
_ERF_TERMS = 0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429


def maximum(x: Expr, other: Any) -> Expr:
    other = expression(other, x.dtype)
    return where(_or_nan(x < other, other), other, x)


def minimum(x: Expr, other: Any) -> Expr:
    other = expression(other, x.dtype)
    return where(_or_nan(other < x, other), other, x)


def _or_nan(condition: Expr, x: Expr) -> Expr:
    is_a_number = not x.dtype.is_floating_point or (x.operator == "constant" and x.detail != "nan")
    return condition if is_a_number else condition | x.is_nan()


def clamp(x: Expr, low: Any = None, high: Any = None) -> Expr:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def absolute(x: Expr) -> Expr:
    return x.call("fabs") if x.dtype.is_floating_point else where(x < 0, -x, x)


def sign(x: Expr) -> Expr:
    return (x > 0).to(x.dtype) - (x < 0)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluate a polynomial whose constant term comes first."""
    total = expression(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total.call("fmuladd", x, coefficient)
    return total


def exp(x: Expr) -> Expr:
    """Compute exp as 2^k e^r, with r small enough for Taylor's series."""
    if x.dtype != torch.float32:
        return x.call("exp")
    # Masked logits come here by the thousand, and some processors are slow to underflow.
    is_zero = x < -104
    x = where(is_zero, 0, minimum(x, 89))
    rounded = x.call("fmuladd", 1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    r = k.call("fmuladd", -_LN2_TAIL, k.call("fmuladd", -_LN2_HEAD, x))
    result = polynomial(r, [1 / math.factorial(n) for n in range(8)])
    # At either end of the range 2^k is no float32, but its two halves are.
    whole = rounded.bits_as(torch.int32) - 0x4B400000
    for part in (half := whole >> 1, whole - half):
        result = result * ((part + 127) << 23).bits_as(torch.float32)
    return where(is_zero, 0, result)


def log(x: Expr) -> Expr:
    """Compute log as k log 2 + 2 atanh((m - 1) / (m + 1)), where x = 2^k m and m is near 1."""
    if x.dtype != torch.float32:
        return x.call("log")
    is_tiny = x < _LEAST_NORMAL
    bits = where(is_tiny, x * 2**24, x).bits_as(torch.int32)
    k = (bits - _SQRT_HALF_BITS) >> 23
    m = (bits - (k << 23)).bits_as(torch.float32)
    s = (m - 1) / (m + 1)
    series = s * polynomial(s * s, [2 / n for n in (1, 3, 5, 7, 9)])
    result = where(is_tiny, k - 24, k).to(x.dtype).call("fmuladd", math.log(2), series)
    special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def log1p(x: Expr) -> Expr:
    """Compute log(1 + x). The second factor makes up for the rounding of 1 + x."""
    rounded = 1 + x
    is_itself = rounded.equals(1) | x.equals(math.inf)
    return where(is_itself, x, log(rounded) * (x / (rounded - 1)))


def expm1(x: Expr) -> Expr:
    terms = 8 if x.dtype == torch.float32 else 15
    near_zero = x * polynomial(x, [1 / math.factorial(n) for n in range(1, terms)])
    return where(absolute(x) < 0.35, near_zero, exp(x) - 1)


def tanh(x: Expr) -> Expr:
    """Compute tanh. Near 1 it is rounded as torch's is, since 1 - tanh^2 magnifies the last bit."""
    if x.dtype != torch.float32:
        return x.call("tanh")
    size = absolute(x)
    gap = polynomial(minimum(size, 10), _TANH_TAIL)
    for _ in range(4):
        gap = gap * gap
    return where(size > 5, (1 - gap).call("copysign", x), _tanh_ratio(x))


def quick_tanh(x: Expr) -> Expr:
    """Compute tanh to within a few roundings everywhere, which is all that a hidden layer needs."""
    if x.dtype != torch.float32:
        return x.call("tanh")
    return clamp(_tanh_ratio(clamp(x, -10, 10)), -1, 1)  # the fit passes 1 soon after 9


def _tanh_ratio(x: Expr) -> Expr:
    square = x * x
    return x * polynomial(square, _TANH_P) / polynomial(square, _TANH_Q)


def flushed(x: Expr) -> Expr:
    """Replace a denormal number with 0."""
    return where(absolute(x) < torch.finfo(x.dtype).tiny, 0, x)


def from_bfloat16(bits: Expr) -> Expr:
    return (bits.to(torch.int32) << 16).bits_as(torch.float32)


def to_bfloat16(x: Expr) -> Expr:
    """Return the bits of the nearest bfloat16, or of the even one among two."""
    bits = x.bits_as(torch.int32)
    return where(x.is_nan(), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(torch.int16)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def normal_cdf(x: Expr, bell: Expr) -> Expr:
    """`bell` is exp(-x^2 / 2), which the derivative of GELU needs as well."""
    if x.dtype != torch.float32:
        raise NotLoweredError
    t = 1 / absolute(x).call("fmuladd", _ERF_SCALE / math.sqrt(2), 1)
    tail = polynomial(t, [term / 2 for term in _ERF_TERMS]) * bell
    return where(x < 0, tail, 1 - tail)


def _require_float32(x: Expr) -> None:
    if x.dtype != torch.float32:
        raise NotLoweredError(f"the dtype {x.dtype}")


def erfc(x: Expr) -> Expr:
    _require_float32(x)
    t = 1 / absolute(x).call("fmuladd", 0.5, 1)
    tail = t * polynomial(t - 0.5, _ERFC_TERMS) * exp(-(x * x))
    return where(x < 0, 2 - tail, tail)


def erf(x: Expr) -> Expr:
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(9)]
    far = (1 - erfc(absolute(x))).call("copysign", x)
    return where(absolute(x) < 0.8, x * polynomial(x * x, terms), far)


def erfinv(y: Expr) -> Expr:
    """Improve Winitzki's approximation, which is within 0.2%, by two of Halley's steps."""
    size = absolute(y)
    gap = log1p(size) + log1p(-size)
    middle = 2 / (math.pi * 0.147) + gap / 2
    x = (-gap / 0.147 / ((middle * middle - gap / 0.147).call("sqrt") + middle)).call("sqrt")
    for _ in range(2):
        error = where(size < 0.5, erf(x) - size, (1 - size) - erfc(x))
        x -= error / (2 / math.sqrt(math.pi) * exp(-(x * x)) + x * error)
    x = where(size < 1e-3, size * (1 + size * size * (math.pi / 12)) * (math.sqrt(math.pi) / 2), x)
    return where(size.equals(1), math.inf, x).call("copysign", y)


# The gamma function's series are for large arguments. Small ones are raised by its recurrence, and
# negative ones are reflected.
_RAISED_BY = 4


def _reflected(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Return x, or 1 - x if x is negative, and the sine and cosine of pi x, up to a common sign."""
    _require_float32(x)
    angle = (x - x.call("roundeven")) * math.pi
    sine, cosine = (
        polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + odd) for n in range(7)])
        for odd in (1, 0)
    )
    return where(x < 0, 1 - x, x), angle * sine, cosine


def lgamma(x: Expr) -> Expr:
    positive, sine, _ = _reflected(x)
    is_small = positive < _RAISED_BY
    z = where(is_small, positive + _RAISED_BY, positive)
    factors = where(is_small, math.prod([positive + n for n in range(_RAISED_BY)]), 1)
    series = polynomial(1 / (z * z), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]) / z
    result = (z - 0.5) * (log(z) - 1) - log(factors) + (series + math.log(2 * math.pi / math.e) / 2)
    result = where(x < 0, math.log(math.pi) - log(absolute(sine)) - result, result)
    return where(
        absolute(x).equals(math.inf), math.inf, where(x.equals(1) | x.equals(2), 0, result)
    )


def digamma(x: Expr) -> Expr:
    positive, sine, cosine = _reflected(x)
    z = positive + _RAISED_BY
    series = polynomial(1 / (z * z), [0, 1 / 12, -1 / 120, 1 / 252, -1 / 240])
    result = log(z) - 0.5 / z - series - sum(1 / (positive + n) for n in range(_RAISED_BY))
    result = where(x.equals(0), -1 / x, result)
    return where(x < 0, where(sine.equals(0), math.nan, result - math.pi * cosine / sine), result)


def trigamma(x: Expr) -> Expr:
    positive, sine, _ = _reflected(x)
    z = positive + _RAISED_BY
    result = (polynomial(1 / (z * z), [1, 1 / 6, -1 / 30, 1 / 42, -1 / 30]) + 0.5 / z) / z
    result += sum(1 / ((positive + n) * (positive + n)) for n in range(_RAISED_BY))
    return where(x < 0, math.pi**2 / (sine * sine) - result, result)
