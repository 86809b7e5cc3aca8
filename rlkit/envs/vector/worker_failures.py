"""How a worker can fail, here or on Ray, and how often it may be replaced."""

from rlkit.config.schema import SamplerConfig
from rlkit.errors import TrainingError, warn

_LEAST_START_TIMEOUT_S = 120


class WorkerError(RuntimeError):
    """An env raised in a worker. The message is its traceback."""


class WorkerLostError(Exception):
    """A worker died or stopped answering."""


def worker_name(index: int, copies: range) -> str:
    return f"Worker {index} (env copies {copies[0]} to {copies[-1]})"


class Restarts:
    def __init__(self, config: SamplerConfig) -> None:
        self.count, self._limit = 0, config.max_restarts
        self.start_timeout = config.timeout_s and max(config.timeout_s, _LEAST_START_TIMEOUT_S)

    def use(self, what_happened: str) -> None:
        if self.count == self._limit:
            raise TrainingError(
                f"{what_happened} The run has used its sampler.max_restarts={self._limit}."
            )
        self.count += 1
        warn(f"Warning: {what_happened} Replacing it: restart {self.count} of {self._limit}.")
