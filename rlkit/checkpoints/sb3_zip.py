"""What a Stable-Baselines3 `.zip` holds besides its pickles, which are never loaded.

Its `data` is JSON. Beside each pickled object, that has the object's attributes as text.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces

from rlkit.errors import ConfigError

_LARGEST_MEMBER = 2 * 10**9


class Sb3Model(NamedTuple):
    """The settings and weights of a Stable-Baselines3 model."""

    data: dict[str, Any]
    weights: dict[str, torch.Tensor]
    log_alpha: torch.Tensor | None
    observation_space: Space[Any]
    action_space: Space[Any]


def read_sb3_zip(path: Path) -> Sb3Model:
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.file_size > _LARGEST_MEMBER for member in archive.infolist()):
                raise ConfigError(f"{path} unpacks to more than {_LARGEST_MEMBER:,} bytes.")
            data, members = json.loads(archive.read("data")), archive.namelist()
            if "parameter_list" in members:
                raise ConfigError(
                    f"{path} is a TensorFlow model of Stable-Baselines 2, which cannot be read."
                )
            weights = _tensors(archive, "policy.pth")
            # Before version 0.10 the second had another name, and was not always written.
            extra = (name for name in ("pytorch_variables.pth", "tensors.pth") if name in members)
            others = next((_tensors(archive, name) for name in extra), None)
        seen, actions = (_space(data[f"{n}_space"], path) for n in ("observation", "action"))
        return Sb3Model(data, dict(weights), (others or {}).get("log_ent_coef"), seen, actions)
    except ConfigError:
        raise
    except Exception as error:  # what damage raises depends on where it is
        raise ConfigError(
            f"{path} is damaged, is not a Stable-Baselines3 model, or holds more than tensors in "
            f"its weights ({type(error).__name__})."
        ) from None


def _tensors(archive: zipfile.ZipFile, name: str) -> Any:
    return torch.load(io.BytesIO(archive.read(name)), map_location="cpu", weights_only=True)


def class_name(text: str) -> str:
    """Return the name from text of the form `<class 'module.Name'>`."""
    return text.rstrip("'>").rpartition(".")[2]


def _space(described: dict[str, str], path: Path) -> Space[Any]:
    def numbers(name: str) -> np.ndarray:
        words = re.findall(r"[^\s,\[\]()]+", str(described.get(name, 0)))
        return np.array([word for word in words if word != "..."], float)

    kind = class_name(described[":type:"])
    if kind not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise ConfigError(
            f"{path} has a {kind} space, which only its pickle describes, and that is never "
            "loaded. Box, Discrete, MultiDiscrete and MultiBinary can be read."
        )
    start = numbers("start").astype(int)
    shape = tuple(numbers("_shape" if "_shape" in described else "shape").astype(int))
    if kind == "Discrete":
        return spaces.Discrete(int(numbers("n")[0]), start=int(start[0]))
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape)
    if kind == "MultiDiscrete":
        nvec = numbers("nvec").astype(int)
        return spaces.MultiDiscrete(nvec.reshape(shape), start=(start + 0 * nvec).reshape(shape))
    # NumPy prints only the corners of a large array.
    low, high = (
        extreme(values) if values.size != np.prod(shape) else values.reshape(shape)
        for extreme, values in ((np.min, numbers("low")), (np.max, numbers("high")))
    )
    dtype = np.dtype(described["dtype"])
    low, high = (np.broadcast_to(bound, shape).astype(dtype) for bound in (low, high))
    return spaces.Box(low, high, dtype=dtype.type)
