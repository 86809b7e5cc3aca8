"""Steps the envs onto the tape until the plan's batch is complete."""

import numpy as np

from rlkit.data.batch import Batch
from rlkit.data.tape import Column, Tape
from rlkit.envs.info import EnvInfo
from rlkit.envs.vector import Lanes
from rlkit.errors import TrainingError
from rlkit.models.actor import Actor
from rlkit.planning.plan import SamplingPlan
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.quotas import QUOTAS


class Sampler:
    def __init__(self, plan: SamplingPlan, env: EnvInfo, envs: Lanes, actor: Actor) -> None:
        self._plan = plan
        self._envs = envs
        self._actor = actor
        self._decode = env.actions.decode
        self._quota = QUOTAS[plan.mode](plan)
        self.episodes = Episodes(plan.env_copies)
        columns = {
            "obs": Column(env.observations.shape, env.observations.dtype),
            "age": Column((), np.int32),
            "reward": Column((), np.float32),
            "terminated": Column((), bool),
            "truncated": Column((), bool),
            **actor.columns,
        }
        self._tape = Tape(columns, plan.env_copies, capacity=plan.share + 1)
        self._all_lanes = np.arange(plan.env_copies)
        self._require_finite("observation", self._all_lanes, envs.obs)

    def collect(self) -> Batch:
        """The next batch, with the critic's `value` and `next_value` for every row."""
        tape, start = self._tape, self._tape.cursor.copy()
        tape.final_obs.clear()
        self._actor.refresh()
        lanes, ticks = self._all_lanes, 0
        while (owing := self._quota.owing(tape.cursor - start, self.episodes.age)).any():
            ticks += 1
            if ticks == tape.capacity:
                tape.grow(min(2 * tape.capacity, self._plan.tape_rows))
            lanes = (owing & self._envs.ready).nonzero()[0]
            self._tick(lanes)
        tape.write(tape.slots(self._all_lanes, tape.cursor), {"obs": self._envs.obs})

        taken = tape.cursor - start
        kept = self._quota.close_batch(taken, lanes)
        batch = Batch(tape, start, kept, self._plan.fragment_length, int((taken - kept).sum()))
        self._add_values(batch)
        return batch

    def _tick(self, lanes: np.ndarray) -> None:
        tape = self._tape
        rows = tape.cursor[lanes]
        obs = self._envs.obs.take(lanes, axis=0)
        row = self._actor.act(obs)
        outcome = self._envs.step(lanes, self._decode(row["action"]))
        self._require_finite("reward", lanes, outcome.reward)
        self._require_finite("observation", self._all_lanes, self._envs.obs)
        row.update(
            obs=obs,
            age=self.episodes.age[lanes],
            reward=outcome.reward,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
        )
        tape.write(tape.slots(lanes, rows), row)
        for lane, final in outcome.final_obs.items():
            self._require_finite("observation", np.array([lane]), final[None])
            tape.final_obs[lane, tape.cursor[lane]] = final
        tape.cursor[lanes] = rows + 1
        self.episodes.record(lanes, outcome.reward, outcome.terminated | outcome.truncated)

    def _add_values(self, batch: Batch) -> None:
        batch["value"] = self._actor.values(batch["obs"])
        next_value = np.roll(batch["value"], -1)
        ends, next_obs = batch.loose_ends()
        next_value[ends] = self._actor.values(next_obs)
        next_value[batch["terminated"]] = 0
        batch["next_value"] = next_value

    def _require_finite(self, what: str, lanes: np.ndarray, values: np.ndarray) -> None:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            first = tuple(np.argwhere(~np.isfinite(values))[0])
            lane = lanes[first[0]]
            raise TrainingError(
                f"Env copy {lane} gave {values[first]} in its {what}, with "
                f"{self._tape.cursor[lane]} of its steps complete ({self.episodes.age[lane]} in "
                "this episode). Nothing was trained on it."
            )
