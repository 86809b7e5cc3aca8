"""How a worker can fail, here or on Ray, and how often it may be replaced."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rlkit.config.schema import SamplerConfig
from rlkit.envs.vector.calls import Call
from rlkit.errors import TrainingError
from rlkit.messages import logger

_LEAST_START_TIMEOUT_S = 120


class WorkerError(RuntimeError):
    """An env raised in a worker. The message is its traceback."""


class WorkerLostError(Exception):
    """A worker died or stopped answering."""


def worker_name(index: int, copies: range) -> str:
    return f"Worker {index} (env copies {copies[0]} to {copies[-1]})"


class Restarts:
    """Counts replaced workers, and raises once there have been too many."""

    def __init__(self, config: SamplerConfig) -> None:
        self.count, self._limit = 0, config.max_restarts
        self.start_timeout = config.timeout_s and max(config.timeout_s, _LEAST_START_TIMEOUT_S)

    def use(self, what_happened: str) -> None:
        if self.count == self._limit:
            raise TrainingError(
                f"{what_happened} The run has used its sampler.max_restarts={self._limit}."
            )
        self.count += 1
        logger.warning(f"{what_happened} Replacing it: restart {self.count} of {self._limit}.")


class Recovery(NamedTuple):
    """What replacing an env that has raised takes, in the process that steps it."""

    restarts: Restarts
    seed_of: Callable[[int, int], int]
    """From a copy's number and the restarts so far."""
    calls: Callable[[], Sequence[Call]]

    @classmethod
    def if_asked(
        cls,
        config: SamplerConfig,
        seed_of: Callable[[int, int], int],
        calls: Callable[[], Sequence[Call]],
    ) -> "Recovery | None":
        return cls(Restarts(config), seed_of, calls) if config.on_env_error == "replace" else None
