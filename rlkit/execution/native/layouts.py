"""Layouts: the temporaries between convolutions get their channels last, whatever torch chose."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import torch

from rlkit.execution.recording import Operation, refs_in
from rlkit.execution.refs import Ref, map_refs

_CONVOLUTION = torch.ops.aten.convolution.default


def with_channels_last(operations: Sequence[Operation], fixed: Collection[int]) -> list[Operation]:
    """Rearrange each buffer that is only ever used whole, and has a convolution's channels."""
    outputs = [x.results[0] for x in operations if x.operator is _CONVOLUTION]
    kinds = {(len(ref.shape), *ref.shape[:2]) for ref in outputs if ref}
    if not kinds:
        return list(operations)
    uses: dict[int, set[Ref]] = defaultdict(set)
    fixed = set(fixed)
    for operator, args, kwargs, results, _ in operations:
        for ref in refs_in([args, kwargs, results]):
            uses[ref.buffer].add(ref)
            if torch.Tag.nondeterministic_seeded in operator.tags:  # which fill memory in order
                fixed.add(ref.buffer)
    moved = {
        ref: ref.channels_last()
        for buffer, (ref, *others) in uses.items()
        if buffer not in fixed and not others and (len(ref.shape), *ref.shape[:2]) in kinds
        if ref == Ref.dense(buffer, ref.shape, ref.dtype)
    }
    return [
        Operation(operator, *map_refs(lambda ref: moved.get(ref, ref), parts))
        for operator, *parts in operations
    ]
