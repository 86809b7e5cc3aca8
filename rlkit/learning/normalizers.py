"""Running statistics of observations and returns, for NumPy and torch alike."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor

from rlkit.data.batch import Batch
from rlkit.envs.spaces.parts import for_each_feature
from rlkit.execution.readback import Readback
from rlkit.models.arrays import Array, EpisodeSums, float64, running_sums
from rlkit.models.obs_filter import FeatureScaler, ObservationFilter

REWARD_LIMIT = 10.0
_STEPS_TO_SEE_AN_OFFSET, _DEVIATIONS_OF_AN_OFFSET = 1000, 10
_LEAST_VARIANCE = 1e-20
_RARE = 1 / 25
"""A feature that is set in fewer of the rows is scaled as if it were set in this many."""
_CHUNK_ELEMENTS = 2**20  # a batch of images would be eight times its size as float64


def _as_they_are(rows: Array) -> Array:
    return rows


def _reader(xp: Any, readback: Readback) -> Callable[[Array], Callable[[], Array]]:
    """Return the way to bring a batch's statistics to arrays of this library, on the host."""
    return readback.later if xp is np else lambda value: lambda: value


class RunningMoments:
    """The mean and variance of every row seen so far."""

    xp: Any = np

    def __init__(self, shape: tuple[int, ...], dtype: Any = np.float32) -> None:
        """`dtype` is what the rows were rounded to."""
        self._rounding, self._least_variance = 8 * float(np.finfo(dtype).eps), _LEAST_VARIANCE
        self._count, self.mean, self.variance = np.zeros(()), np.zeros(shape), np.zeros(shape)

    @property
    def count(self) -> int:
        return int(self._count)

    @property
    def std(self) -> np.ndarray:
        """Never so small that rounding, or the noise of a simulator's zero, would be blown up."""
        return self.xp.sqrt(
            self.variance + (self._rounding * self.mean) ** 2 + self._least_variance
        )

    def update(self, rows: Array, decode: Callable[[Array], Array] = _as_they_are) -> None:
        self.update_later(rows, Readback(), decode)()

    def update_later(
        self, rows: Array, readback: Readback, decode: Callable[[Array], Array] = _as_they_are
    ) -> Callable[[], None]:
        """Measure the rows where they are, and return a function that takes them in."""
        most = _CHUNK_ELEMENTS * (64 if isinstance(rows, Tensor) else 1)
        step, later = max(1, most // max(1, math.prod(self.mean.shape))), _reader(self.xp, readback)
        chunks = []
        for start in range(0, len(rows), step):
            chunk = float64(decode(rows[start : start + step]))
            chunks.append((len(chunk), [*map(later, self._statistics(chunk))]))

        def take_in() -> None:
            for count, statistics in chunks:
                self._merge(count, *[read() for read in statistics])

        return take_in

    def _statistics(self, chunk: Array) -> tuple[Array, ...]:
        if len(chunk) == 1:
            return chunk[0], 0.0
        mean = chunk.sum(0) / len(chunk)  # as NumPy's mean does, in half the time
        return mean, ((chunk - mean) ** 2).sum(0) / len(chunk)

    def _merge(self, count: int, *statistics: np.ndarray) -> None:
        mean, variance = statistics[:2]
        self._count += count
        share, gap = count / self._count, mean - self.mean
        self.mean += share * gap
        self.variance += share * (variance - self.variance + (1 - share) * gap**2)

    def state_dict(self) -> dict[str, Any]:
        moments = {"count": self.count, "mean": self.mean, "variance": self.variance}
        return moments | {"least_variance": self._least_variance}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self.mean, self.variance = (
            np.array(state[name], float) for name in ("count", "mean", "variance")
        )
        self._least_variance = state["least_variance"]


class FeatureMoments(RunningMoments):
    """The moments of one scaler's features, and what it should divide each of them by."""

    def __init__(self, scaler: FeatureScaler, dtype: Any) -> None:
        super().__init__((len(scaler.scale),), dtype)
        self.scaler = scaler
        self.ranges = for_each_feature(scaler.parts, lambda part: part.declared_range)
        # A category's features are set or not, so clipping them loses nothing.
        self._rare = for_each_feature(scaler.parts, lambda x: isinstance(x.space, Box) * _RARE)
        self._nonzero = np.zeros(len(scaler.scale))
        """In how many of the rows each feature was not 0."""

    @property
    def is_constant(self) -> np.ndarray:
        """Whether each feature has varied by no more than its last bits."""
        return self.variance <= (self._rounding / 4 * self.mean) ** 2 + _LEAST_VARIANCE

    def update_scaler(self) -> None:
        xp, std = self.xp, self.std
        # By their deviation, all the values of a feature that is nearly always 0 would clip.
        squares = (self.variance + self.mean**2) * self._count / self._nonzero.clip(1)
        is_rare = self._nonzero < self._rare * self._count
        divisor = xp.where(is_rare, xp.maximum(std, xp.sqrt(_RARE * squares)), std)
        # Nothing has been learned about a constant, so a small change in use must stay a small one.
        size = xp.where(self.ranges > 0, self.ranges, abs(self.mean).clip(1))
        self.scaler.standardize(self.mean, xp.where(self.is_constant, size, divisor))

    def _statistics(self, chunk: Array) -> tuple[Array, ...]:
        has_zeros = isinstance(chunk, Tensor) or np.count_nonzero(chunk) < chunk.size
        return *super()._statistics(chunk), (chunk != 0).sum(0) if has_zeros else len(chunk)

    def _merge(self, count: int, *statistics: np.ndarray) -> None:
        super()._merge(count, *statistics)
        self._nonzero += statistics[-1]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"nonzero": self._nonzero}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._nonzero = np.array(state["nonzero"], float)


class ObservationMoments(FeatureMoments):
    """The moments of an observation's fixed features, and of the items in each of its blocks."""

    def __init__(self, obs_filter: ObservationFilter) -> None:
        self.filter, dtype = obs_filter, obs_filter.codec.float_dtype
        super().__init__(obs_filter, dtype)
        blocks: Any = () if obs_filter.tail is None else obs_filter.tail.blocks
        self.items = [FeatureMoments(block, dtype) for block in blocks]

    def measure(self, obs: Array, readback: Readback) -> Callable[[], None]:
        """Return a function that takes these stored rows in, and updates the model's filter."""
        codec = self.filter.codec
        decode: Any = self.filter.unscaled if isinstance(obs, Tensor) else codec.flatten
        take_in = self.update_later(obs, readback, decode)

        def update_filter() -> None:
            take_in()
            self.update_scaler()
            for index, moments in enumerate(self.items):
                assert codec.tail is not None
                moments.update(codec.tail.features(obs, index))
                if moments.count:
                    moments.update_scaler()

        return update_filter

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"items": [each.state_dict() for each in self.items]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for moments, saved in zip(self.items, state["items"], strict=False):
            if saved["mean"].shape == moments.mean.shape:  # a lenient warm start may differ
                moments.load_state_dict(saved)


class RewardScaler:
    """Divides rewards by the deviation of the discounted sum of each episode's rewards so far.

    Where that would take one past `REWARD_LIMIT`, the divisor is larger. Clipping would instead
    make all the large rewards the same, and those are the ones that matter.
    """

    xp: Any = np

    def __init__(self, lanes: int, gamma: float, centers: bool = False) -> None:
        self._lanes, self._gamma = lanes, gamma
        self._first_rewards = RunningMoments(()) if centers and gamma < 1 else None
        """Until it is known whether they have an offset."""
        self.baseline = 0.0
        """What is taken off every state's value."""
        self.moments = RunningMoments(())
        self._returns = EpisodeSums(lanes, gamma)
        self._largest = np.zeros(())
        self._is_off = False
        """True for a critic that has learned in raw units, and has to stay in them."""

    @property
    def largest(self) -> float:
        return float(self._largest)

    @property
    def is_settled(self) -> bool:
        """Whether an update changes only its arrays from now on."""
        return self._first_rewards is None

    def update(self, batch: Batch) -> None:
        if self._first_rewards is not None:
            self._look_for_an_offset(self._first_rewards, batch)
        rewards, readback = self.centered(batch), Readback()
        largest = _reader(self.xp, readback)(abs(rewards).max() if batch.size else 0)
        self.moments.update_later(self._returns.of(batch, rewards), readback)()
        self._largest[...] = self.xp.maximum(self._largest, largest())

    def start_from(self, rewards: np.ndarray, age: np.ndarray) -> None:
        """Take in logged episodes, whose steps come one after another."""
        self._first_rewards = None  # an offset of the env's first steps need not be the logs'
        decays = self._gamma * float64(age > 0)
        self.moments.update(running_sums(float64(rewards), decays, int(age.max()) + 1))

    def centered(self, batch: Batch) -> Array:
        """Return the rewards, shaped by a constant potential, which keeps the best policy."""
        if not self.baseline:
            return batch["reward"]
        discounts = self._gamma * float64(~batch["terminated"])
        return float64(batch["reward"]) - self.baseline * (1 - discounts)

    def _look_for_an_offset(self, first: RunningMoments, batch: Batch) -> None:
        first.update(batch["reward"])
        if self._is_off or batch["terminated"].any():
            self._first_rewards = None
        elif first.count >= _STEPS_TO_SEE_AN_OFFSET:
            self._first_rewards = None
            if 0 < _DEVIATIONS_OF_AN_OFFSET * np.sqrt(first.variance) < abs(first.mean):
                self.baseline = float(first.mean) / (1 - self._gamma)
                self.moments, self._largest = RunningMoments(()), np.zeros(())
                self._returns = EpisodeSums(self._lanes, self._gamma)

    def allow_for(self, rewards: Array) -> None:
        """Widen the known range of rewards, also for relabelled ones that the env never gave."""
        self._largest[...] = max(self.largest, float(abs(rewards).max()))

    def keep_raw_units(self) -> None:
        self._is_off = True

    @property
    def divisor(self) -> float:
        return 1.0 if self._is_off else max(float(self.moments.std), self.largest / REWARD_LIMIT)

    def scale(self, rewards: Array) -> Array:
        """Return the scaled rewards, in float64."""
        return float64(rewards) / self.divisor

    def state_dict(self) -> dict[str, Any]:
        own: dict[str, Any] = {"largest": self.largest, "is_off": self._is_off}
        own["baseline"] = self.baseline
        own["first_rewards"] = self._first_rewards and self._first_rewards.state_dict()
        return self.moments.state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.moments.load_state_dict(state)
        self._largest[...] = state["largest"]
        self._is_off = state["is_off"]
        self.baseline, self._first_rewards = state["baseline"], None
        if first := state["first_rewards"]:
            self._first_rewards = RunningMoments(())
            self._first_rewards.load_state_dict(first)
