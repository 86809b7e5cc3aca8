"""The statistics in a pickle of Stable-Baselines3's VecNormalize, read without running code."""

import pickle
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import ConfigError

_MARK = re.compile(r"(?i)[_-]?vec_?norm(alize)?(_stats)?")


class VecNormalize(NamedTuple):
    """The moments are None for what it left alone."""

    path: Path
    obs_moments: dict[str, Any] | None
    return_moments: dict[str, Any] | None
    clip_obs: float


def find_vec_normalize(model: Path) -> Path | None:
    """Return the file that is named after the model, or else one that is named after none."""
    beside = [*model.parent.glob("*.pkl"), *(model.parent / model.stem).glob("*.pkl")]
    owners = {
        path: _MARK.sub("", path.stem).strip("_-") for path in beside if _MARK.search(path.stem)
    }
    own = [path for path, owner in owners.items() if owner == model.stem]
    found = own or [
        path for path, owner in owners.items() if not model.with_stem(owner or "_").exists()
    ]
    if len(found) > 1 or (found and not own and re.search(r"\d+_steps", found[0].stem)):
        raise ConfigError(
            f"{model} may have been trained with {' or '.join(path.name for path in found)}. Name "
            f"its own statistics {model.stem}_vecnormalize.pkl, or if it has none, move it away."
        )
    return next(iter(found), None)


def read_vec_normalize(path: Path) -> VecNormalize:
    try:
        with path.open("rb") as file:
            saved = _InertUnpickler(file).load().state
        obs, returns = (
            _moments(saved[name].state, saved["epsilon"]) if saved[switch] else None
            for name, switch in (("obs_rms", "norm_obs"), ("ret_rms", "norm_reward"))
        )
        return VecNormalize(path, obs, returns, float(_array(saved["clip_obs"])))
    except Exception as error:  # what damage raises depends on where it is
        raise ConfigError(
            f"{path} is damaged, or is not a VecNormalize of Box observations "
            f"({type(error).__name__})."
        ) from None


class _Inert:
    """Stands in for every class and function, and only keeps what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {})


def _moments(saved: dict[str, Any], epsilon: Any) -> dict[str, Any]:
    mean, variance = (np.ravel(_array(saved[name])) for name in ("mean", "var"))
    count, least = int(_array(saved["count"])), float(_array(epsilon))
    return {"count": count, "mean": mean, "variance": variance, "least_variance": least}


def _array(value: Any) -> np.ndarray:
    """Build an array from a number, or from any of the forms in which NumPy pickles floats."""
    match type(value).__name__:
        case "_reconstruct":
            *_, dtype, _, data = value.state
        case "_frombuffer":
            data, dtype, *_ = value.arguments
        case "scalar":
            dtype, data = value.arguments
        case _:
            return np.array(value, float)
    floats = {"f4": np.float32, "f8": np.float64}[dtype.arguments[0]]
    return np.frombuffer(data, floats).astype(float).squeeze()
