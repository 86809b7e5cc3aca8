"""When a run stops, and how scheduled values change on the way there."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlkit.config.schema import Level, Schedule, StopConfig
from rlkit.errors import ConfigError

DEFAULT_TIMESTEPS = 1_000_000


@dataclass
class Progress:
    """What has been trained on so far."""

    iterations: int = 0
    timesteps: int = 0
    seconds: float = 0.0
    agent_steps: int = 0


def level_at(level: Level, timesteps: int) -> float:
    if not isinstance(level, tuple):
        return level
    if timesteps >= level[-1][0]:
        return float(level[-1][1])
    steps, values = zip(*level, strict=True)
    return float(np.interp(timesteps, steps, values))


@dataclass(frozen=True)
class Budget:
    """The step or iteration at which a run ends."""

    timesteps: int | None
    iterations: int | None
    seconds: float | None
    episode_return_mean: float | None
    patience: int | None = None
    counts_updates: bool = False
    """With logs alone there are no env steps, and `timesteps` counts updates."""

    @classmethod
    def of(cls, stop: StopConfig) -> "Budget":
        others = stop.iterations, stop.seconds, stop.episode_return_mean, stop.patience
        if stop.updates:
            return cls(stop.updates, *others, counts_updates=True)
        timesteps = stop.timesteps_total
        if timesteps == "auto":
            timesteps = DEFAULT_TIMESTEPS if all(limit is None for limit in others) else None
        return cls(timesteps, *others)

    def most_iterations(self, batch_size: int) -> int | None:
        """Return how many batches of this size the budget allows."""
        by_steps = self.timesteps and -(-self.timesteps // batch_size)
        return min((limit for limit in (by_steps, self.iterations) if limit), default=None)

    def most_steps(self, per_iteration: int) -> float:
        return min(self.timesteps or math.inf, (self.iterations or math.inf) * per_iteration)

    def share_done(self, metrics: Mapping[str, float] | None) -> float | None:
        """Return the share of the budget that is spent, or None if the run's length is unknown."""
        limits = {
            "timesteps_total": self.timesteps,
            "iteration": self.iterations,
            "time/total_s": self.seconds,
        }
        shares = (metrics[name] / most if metrics else 0 for name, most in limits.items() if most)
        return max((min(1.0, share) for share in shares), default=None)

    def reached(self, progress: Progress, return_mean: float | None) -> str | None:
        """Return the stop key that ends the run now, if any."""
        for key, value, limit in (
            ("stop.episode_return_mean", return_mean, self.episode_return_mean),
            (
                f"stop.{'updates' if self.counts_updates else 'timesteps_total'}",
                progress.timesteps,
                self.timesteps,
            ),
            ("stop.iterations", progress.iterations, self.iterations),
            ("stop.seconds", progress.seconds, self.seconds),
        ):
            if value is not None and limit is not None and value >= limit:
                return key
        return None

    @property
    def is_timed(self) -> bool:
        """Whether only the clock gives the run a length, so that its decays follow the clock."""
        return bool(self.seconds) and not (self.timesteps or self.iterations)

    def check_schedule(self, key: str, schedule: Schedule) -> None:
        if schedule in ("linear", "cosine") and self.share_done(None) is None:
            raise ConfigError(
                f"{key}={schedule} decays over the run, whose length is unknown. Set "
                "stop.timesteps_total, stop.iterations or stop.seconds, or give "
                "[[step, value], ...]."
            )

    def has_decayed(self, schedule: Schedule, progress: Progress) -> bool:
        return schedule in ("linear", "cosine") and self.scheduled(1, schedule, progress) == 0

    def scheduled(self, start: float, schedule: Schedule, progress: Progress) -> float:
        """Return the value for the batch that follows `progress`."""
        if not isinstance(schedule, str):
            return level_at(schedule, progress.timesteps)
        if schedule == "constant":
            return start
        # In this order, so that a later key cuts a run short and leaves it repeatable.
        if self.timesteps is not None:
            done = progress.timesteps / self.timesteps
        elif self.iterations is not None:
            done = progress.iterations / self.iterations
        else:
            assert self.seconds is not None, "the plan refuses a decay without an end"
            done = progress.seconds / self.seconds
        done = min(done, 1)  # a Trainer can be stepped past its budget
        return start * (1 - done if schedule == "linear" else (1 + math.cos(math.pi * done)) / 2)
