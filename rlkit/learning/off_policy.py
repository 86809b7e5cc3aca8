"""The off-policy learner, which keeps a replay buffer and trains on draws at the plan's cadence."""

from typing import Any

from rlkit.checkpoints.storable import to_storable
from rlkit.data.batch import Batch
from rlkit.data.blocked import whole
from rlkit.learning.backends.base import DrawBackend
from rlkit.learning.backends.choice import draw_backend
from rlkit.learning.drawer import Drawer
from rlkit.learning.learner import Learner
from rlkit.learning.metric_sums import Totals
from rlkit.learning.minibatches import Draw
from rlkit.planning.replay import Cadence, ReplayPlan


class OffPolicyLearner(Learner):
    backend: DrawBackend

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.policy.plan.learning, ReplayPlan)
        self.plan = self.policy.plan.learning
        self._drawer = Drawer(self, self.plan)
        self.buffer, self.observations = self._drawer.buffer, self._drawer.observations
        self._cadence = Cadence(self.plan)
        self._sampled = 0
        self._earlier = Totals(0, 0, {})
        """Of this iteration's updates that the backend no longer counts."""
        self.networks.weights.value = 1 / self.plan.draw_rows
        self.backend = draw_backend(self)

    def draw(self) -> Draw:
        return self._drawer.draw()

    def state_dict(self, with_buffer: bool) -> dict[str, Any]:
        self._earlier = self._earlier.merged(self.backend.take_totals())
        own: dict[str, Any] = {"cadence": self._cadence.state_dict()}
        own["iteration"] = self._sampled, *self._earlier
        own |= {"buffer": self.buffer.state_dict()} if with_buffer else {}
        return super().state_dict(with_buffer) | to_storable(own, self.who, copy=False)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._cadence.load_state_dict(state["cadence"])
        self._sampled, *totals = state.get("iteration", (0, 0, 0, {}))
        self._earlier = Totals(*totals)
        if "buffer" in state:
            columns = state["buffer"]["columns"]
            if self.policy.spec.env.is_float64 and not state["env"].get("is_float64"):
                columns["obs"] = self.model.filter.codec.from_float32(whole(columns["obs"]))
            self.buffer.load_state_dict(state["buffer"])

    def _renew_backend(self) -> None:
        self._earlier = self._earlier.merged(self.backend.take_totals())
        self.backend = draw_backend(self)

    def _postprocess(self, batch: Batch) -> None:
        self.postprocessor.edit(batch)
        self.postprocessor.show(batch)
        if self.postprocessor.reward_scaler is not None:
            self.postprocessor.reward_scaler.update(batch)

    def _train(self, batch: Batch, env_steps: int) -> None:
        self.buffer.add(batch.for_replay(obs_on_host=self.observations is None))
        before, steps = self.progress.timesteps, batch.size // self.plan.agents_per_step
        self._sampled += steps
        for _ in range(self._cadence.updates(steps, before, before + env_steps)):
            self.backend.run_draw(self.draw())

    def _take_means(self) -> dict[str, float]:
        totals, self._earlier = self._earlier.merged(self.backend.take_totals()), Totals(0, 0, {})
        sampled, self._sampled = self._sampled, 0
        trained = totals.rows // self.plan.agents_per_step
        self.counts |= {
            "batch/realized": trained // totals.updates if totals.updates else 0,
            "batch/updates": totals.updates,
            "batch/new_steps": sampled,
            "batch/replay_ratio": trained / sampled if sampled else 0.0,
            **self._drawer.take_metrics(),
        }
        return totals.means
