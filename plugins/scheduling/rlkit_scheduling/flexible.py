"""The flexible job shop, where the action picks a job and then one of the machines that fit."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlkit_scheduling.schedule import LONGEST_OPERATION, Operation, makespan, size_between

MOST_NODES = 1000
_NODE_FEATURES, _EDGE_FEATURES = 9, 4
_NEVER = 10**9


class FlexibleJobShop(gym.Env[Any, Any]):
    """Its nodes are the jobs and then the machines, and both parts of the action are nodes.

    An edge leads from a job to each machine that can do its next operation. The legal jobs are
    those that could start before any operation can end. A step's reward is the fall in a lower
    bound on the makespan, as a share of the first bound.
    """

    def __init__(
        self,
        jobs: int | list[int] = 10,
        machines: int | list[int] = 5,
        operations: int = 5,
        alternatives: int = 3,
    ) -> None:
        """Each of a job's `operations` fits from 1 to `alternatives` machines."""
        self._sizes, self._steps, self._alternatives = (jobs, machines), operations, alternatives
        shop = spaces.Graph(
            spaces.Box(-np.inf, np.inf, (_NODE_FEATURES,)),
            spaces.Box(-np.inf, np.inf, (_EDGE_FEATURES,)),
        )
        self.observation_space = spaces.Dict(shop=shop)
        self.action_space = spaces.Dict(
            job=spaces.Discrete(MOST_NODES), machine=spaces.Discrete(MOST_NODES)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """`options={"durations": array}` is an instance: [jobs, steps, machines], 0 for no fit."""
        super().reset(seed=seed)
        durations = (options or {}).get("durations")
        self.durations = self._random_durations() if durations is None else np.asarray(durations)
        jobs, _, machines = self.durations.shape
        self._padded = np.pad(self.durations, [(0, 0), (0, 1), (0, 0)])
        self._shortest = np.where(self.durations > 0, self.durations, _NEVER).min(2)
        self.job_work, self._next = self._shortest.sum(1), np.zeros(jobs, int)
        self._job_free, self._machine_free = np.zeros(jobs, int), np.zeros(machines, int)
        self.schedule: list[Operation] = []
        self._find_the_choice()
        self._first_bound = self._bound = self._lower_bound()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        job, machine = int(action["job"]), int(action["machine"]) - len(self._next)
        if not (machine >= 0 and self._legal[job] and self._fits[job, machine]):
            raise ValueError(f"Job {job} cannot be scheduled on machine {machine} now.")
        start, end = int(self._start[job, machine]), int(self.end[job, machine])
        self.schedule.append(Operation(job, machine, start, end))
        self._job_free[job] = self._machine_free[machine] = end
        self.job_work[job] -= self._shortest[job, self._next[job]]
        self._next[job] += 1
        self._find_the_choice()
        before, self._bound = self._bound, self._lower_bound()
        is_done = not self._legal.any()
        info = {"makespan": makespan(self.schedule)} if is_done else {}
        return self._observation(), (before - self._bound) / self._first_bound, is_done, False, info

    def action_masks(self) -> dict[str, np.ndarray]:
        """The machine's mask has a row for each job."""
        return {"job": self._legal, "machine": np.pad(self._fits, [(0, 0), (len(self._next), 0)])}

    def _random_durations(self) -> np.ndarray:
        rng = self.np_random
        jobs, machines = (size_between(rng, size) for size in self._sizes)
        shape = jobs, self._steps, machines
        count = rng.integers(1, min(self._alternatives, machines) + 1, (*shape[:2], 1))
        fits = rng.random(shape).argsort(2) < count
        return fits * rng.integers(1, LONGEST_OPERATION + 1, shape)

    def _find_the_choice(self) -> None:
        self._needed = self._padded[np.arange(len(self._next)), self._next]
        self._fits = self._needed > 0
        self._start = np.maximum(self._job_free[:, None], self._machine_free)
        self.end = np.where(self._fits, self._start + self._needed, _NEVER)
        """[jobs, machines]: when each job's next operation would end on each machine."""
        self._legal = (self._fits & (self._start < self.end.min())).any(1)

    def _lower_bound(self) -> float:
        shared = (self._machine_free.sum() + self.job_work.sum()) / len(self._machine_free)
        return float(max(shared, (self._job_free + self.job_work).max()))

    def _observation(self) -> dict[str, spaces.GraphInstance]:
        jobs, unit = len(self._next), LONGEST_OPERATION
        job, machine = self._fits.nonzero()
        start, needed, end = (x[job, machine] for x in (self._start, self._needed, self.end))
        now = start.min() if len(job) else 0
        left, soonest = max(self._bound - now, 1), self.end.min(1)
        waste = needed - self._shortest[job, self._next[job]]
        idle = start - self._machine_free[machine]
        edges = np.column_stack([needed, waste, end - soonest[job], idle]) / unit

        nodes = np.zeros((jobs + len(self._machine_free), _NODE_FEATURES), np.float32)
        of_the_longest = self.job_work.max() - self.job_work
        nodes[:jobs, :6] = np.column_stack(
            [
                self._legal,
                self._fits.any(1),
                np.tanh((self._job_free - now) / (2 * unit)),
                np.tanh((soonest - now) / (2 * unit)),
                self.job_work / left,
                np.tanh(of_the_longest / (2 * unit)),
            ]
        )
        nodes[jobs:, 6], nodes[jobs:, 7] = 1, np.tanh((self._machine_free - now) / (2 * unit))
        nodes[:, 8] = left / self._first_bound
        links = np.column_stack([job, jobs + machine])
        return {"shop": spaces.GraphInstance(nodes, np.tanh(edges, dtype=np.float32), links)}


def most_work_then_earliest_end(env: FlexibleJobShop) -> dict[str, int]:
    """The usual pair of dispatching rules."""
    job = int(np.where(env.action_masks()["job"], env.job_work, -1).argmax())
    return {"job": job, "machine": len(env.job_work) + int(env.end[job].argmin())}
