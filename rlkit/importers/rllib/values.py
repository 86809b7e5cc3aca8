"""Values that mean something else in RLlib than they do here."""

from collections.abc import Callable
from typing import Any


def _filters(layers: Any) -> Any:
    """RLlib's kernels and strides may be pairs. Only square ones carry over."""

    def side(size: Any) -> Any:
        return size[0] if isinstance(size, list) and size == size[:1] * 2 and size else size

    is_table = isinstance(layers, list) and all(isinstance(layer, list) for layer in layers)
    return [[side(size) for size in layer[:3]] for layer in layers] if is_table else layers


def _renamed(**names: Any) -> Callable[[Any], Any]:
    return lambda value: names.get(value, value) if isinstance(value, str) else value


CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "env.normalize_obs": _renamed(NoFilter=False, MeanStdFilter=True, ConcurrentMeanStdFilter=True),
    "env.clip_reward": lambda limit: 1 if limit is True else limit or None,
    "device": lambda gpus: "auto" if gpus else "cpu",
    "model.fcnet_activation": _renamed(swish="silu"),
    "algorithm.replay_ratio": lambda intensity: intensity or "auto",
    "model.conv_filters": _filters,
    "evaluation.every_iterations": lambda every: every or None,
    "checkpoints.every_iterations": lambda every: every or None,
}
