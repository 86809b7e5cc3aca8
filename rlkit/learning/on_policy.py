"""Gives an algorithm each batch once."""

from typing import Any

from rlkit.data.batch import Batch
from rlkit.learning.postprocess import Postprocessor
from rlkit.learning.state import LearnerState
from rlkit.plugins.metrics import checked_metrics


class OnPolicyLearner:
    def __init__(
        self, learning: LearnerState, postprocessor: Postprocessor, algorithm: Any, who: str
    ) -> None:
        self._learning, self._postprocessor = learning, postprocessor
        self._algorithm, self._who = algorithm, who
        self._metrics: dict[str, float] = {}

    def prepare(self, batch: Batch) -> None:
        self._postprocessor.edit(batch)
        self._postprocessor.add_advantages(batch)
        self._postprocessor.show(batch)

    def learn(self, batch: Batch, env_steps: int) -> None:
        self._learning.count_whole(batch)
        self._metrics = checked_metrics(self._algorithm.update(batch), self._who)

    def take_metrics(self) -> dict[str, float]:
        metrics, self._metrics = self._metrics, {}
        return metrics

    def state_dict(self, with_buffer: bool) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Nothing is kept from one batch to the next."""
