"""The memory that the training process shares with its env workers."""

import mmap
import os
import sys
import tempfile
from typing import IO

import numpy as np

from rlkit.envs.info import EnvInfo

if sys.platform == "win32":
    import msvcrt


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
    """Create a file that goes with its last process, however the processes end."""
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create("rlkit-envs"), "r+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(_layout(info, copies).itemsize)
    return file


def handle_of(file: IO[bytes]) -> int:
    """Return the number by which a child process can inherit the file."""
    if sys.platform == "win32":
        return msvcrt.get_osfhandle(file.fileno())
    return file.fileno()


def descriptor_of(handle: int) -> int:
    """Return the descriptor of a file that this process has inherited."""
    if sys.platform == "win32":
        return msvcrt.open_osfhandle(handle, os.O_RDWR)
    return handle


def map_shared_file(descriptor: int, info: EnvInfo, copies: int) -> dict[str, np.ndarray]:
    """Return one array, [copies, ...], for each thing that is exchanged."""
    layout = _layout(info, copies)
    block = np.frombuffer(mmap.mmap(descriptor, layout.itemsize), layout)
    return {name: block[name][0] for name in layout.names or ()}
