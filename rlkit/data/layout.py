"""The shape of a batch as plain data, for a picture."""

from typing import Any

import numpy as np

from rlkit.data.batch import Batch

_MOST_LANES, _MOST_STEPS = 32, 600


def batch_layout(batch: Batch, sequence_length: int | None) -> dict[str, Any]:
    """For the first lanes, their length and the steps after which something ends."""
    ends = {
        "terminated": batch["terminated"],
        "truncated": batch["truncated"] & ~batch["terminated"],
        "cut": batch["last"] & ~batch.episode_ends,
    }
    starts = (np.cumsum(batch.counts) - batch.counts).tolist()
    lanes = []
    for start, count in zip(starts, batch.counts[:_MOST_LANES].tolist(), strict=False):
        shown = slice(start, start + min(count, _MOST_STEPS))
        marks = {kind: (np.flatnonzero(flags[shown]) + 1).tolist() for kind, flags in ends.items()}
        lanes.append({"steps": min(count, _MOST_STEPS), **marks})
    return {
        "rows": batch.size,
        "env_copies": len(batch.counts),
        "longest": int(batch.counts.max()),
        "sequence_length": sequence_length,
        "lanes": lanes,
    }
