"""The few facts about this machine that a plan depends on."""

import ctypes
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from rlkit.errors import ConfigError, did_you_mean

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Machine:
    device: str
    memory_bytes: int


def probe_machine(device: str) -> Machine:
    memory = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        memory = min(memory, int(limit))
    return Machine(_resolve(device), memory)


def _resolve(device: str) -> str:
    if device == "cpu":
        return device
    if device == "auto":
        return "cuda" if _has_nvidia_driver() and _gpu_count() else "cpu"
    wanted = re.fullmatch(r"cuda(?::(\d+))?", device)
    if wanted is None:
        hint = did_you_mean(device.replace("gpu", "cuda"), ["auto", "cpu", "cuda"])
        raise ConfigError(f"device={device}: expected auto, cpu, cuda or cuda:N.{hint}")
    if int(wanted[1] or 0) >= (count := _gpu_count()):
        raise ConfigError(f"device={device}: torch sees {count} CUDA devices. Set device=auto.")
    return device


def _has_nvidia_driver() -> bool:
    """Without the driver there is no CUDA, and a plan need not wait seconds for torch to load."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
