"""Whether a replay's results are a call's, up to rounding."""

import math

import torch
from torch import Tensor

_COMPARED_AT_ONCE = 2**20  # a whole tape's temporaries would be several times its size
# Of how far the call moved a tensor, and of the tensor itself.
_OF_THE_MOVEMENT, _OF_THE_MOVEMENT_IN_16_BITS, _OF_THE_SIZE = 1e-3, 0.05, 1e-5
_LAST_BITS = 4


def distance(first: Tensor, second: Tensor) -> float:
    """Return the norm of the difference, or for whole numbers how many differ.

    It is infinite if only one of two numbers is finite.
    """
    rows = max(1, _COMPARED_AT_ONCE * first.shape[:1].numel() // max(1, first.numel()))
    parts = zip(*(torch.atleast_1d(x).split(rows) for x in (first, second)), strict=True)
    if not first.is_floating_point():
        return float(sum((a != b).sum() for a, b in parts))
    gaps = (
        (a - b).where(a.isfinite() | b.isfinite(), 0).nan_to_num(math.inf, math.inf, math.inf)
        for a, b in parts
    )
    return math.hypot(*(float(gap.norm(dtype=torch.float64)) for gap in gaps))


def tolerance(before: Tensor, after: Tensor, has_16_bits: bool) -> float:
    """Return the distance from a call's result that rounding explains in any step."""
    if not after.is_floating_point():
        return 0.01 * distance(before, after) if has_16_bits else 0
    movement, size = distance(before, after), distance(after, after.new_zeros(()).expand_as(after))
    if not math.isfinite(movement + size):  # it began as uninitialised memory, or holds infinities
        movement = size = float(after.nan_to_num(0, 0, 0).norm(dtype=torch.float64))
    share = _OF_THE_MOVEMENT_IN_16_BITS if has_16_bits else _OF_THE_MOVEMENT
    return share * movement + _OF_THE_SIZE * size + 1e-6


def nudge(tensor: Tensor) -> None:
    """Change the last bits of its numbers, as another order of rounding would have."""
    if tensor.is_floating_point() and 0 not in tensor.stride():
        generator = torch.Generator(tensor.device).manual_seed(0)
        reach = _LAST_BITS * torch.finfo(tensor.dtype).eps
        tensor.mul_(torch.empty_like(tensor).uniform_(1 - reach, 1 + reach, generator=generator))
