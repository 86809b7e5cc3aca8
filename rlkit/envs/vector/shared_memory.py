"""The memory that the training process shares with its env workers."""

import mmap
import os
import tempfile
from typing import IO

import numpy as np

from rlkit.envs.info import EnvInfo


def _layout(info: EnvInfo, copies: int) -> np.dtype[np.void]:
    obs = info.observations.dtype, (copies, *info.observations.shape)
    fields = [
        ("reward", np.float64, (copies,)),
        ("reported", np.float64, (copies, len(info.info_keys))),
        ("action", info.actions.dtype, (copies, *info.actions.shape)),
        ("obs", *obs),
        ("final_obs", *obs),
        *((flag, np.bool_, (copies,)) for flag in ("acting", "terminated", "truncated")),
    ]
    return np.dtype(fields, align=True)


def create_shared_file(info: EnvInfo, copies: int) -> IO[bytes]:
    """Create a file with no name, so that nothing is left behind however the processes end."""
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create("rlkit-envs"), "r+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(_layout(info, copies).itemsize)
    return file


def map_shared_file(descriptor: int, info: EnvInfo, copies: int) -> dict[str, np.ndarray]:
    """Return one array, [copies, ...], for each thing that is exchanged."""
    layout = _layout(info, copies)
    block = np.frombuffer(mmap.mmap(descriptor, layout.itemsize), layout)
    return {name: block[name][0] for name in layout.names or ()}
