"""The job shop as a graph. The action is the job whose next operation is scheduled."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlkit_scheduling.schedule import (
    LONGEST_OPERATION,
    Instance,
    Operation,
    makespan,
    random_instance,
    size_between,
)

MOST_JOBS = 1000
_NODE_FEATURES, _EDGE_FEATURES = 12, 4
_EDGES_PER_JOB = 3
_NEVER = 10**9


class JobShop(gym.Env[Any, Any]):
    """Its nodes are the jobs and then the machines. Edges lead from a job to its next few machines.

    The legal jobs are those that compete for the machine which can start soonest, or that will
    reach it within `delay` times the wait for the first of them to finish. With a `delay` of 0 no
    machine idles while it has work. Choices with only one legal job are made by the env.

    A step's reward is the fall in a lower bound on the makespan, as a share of the first bound.
    No feature grows with the size of the instance.
    """

    def __init__(
        self, jobs: int | list[int] = 10, machines: int | list[int] = 10, delay: float = 0.0
    ) -> None:
        self._sizes, self._delay = (jobs, machines), delay
        shop = spaces.Graph(
            spaces.Box(-np.inf, np.inf, (_NODE_FEATURES,)),
            spaces.Box(-np.inf, np.inf, (_EDGE_FEATURES,)),
        )
        self.observation_space = spaces.Dict(shop=shop)
        self.action_space = spaces.Discrete(MOST_JOBS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """`options={"instance": Instance(...)}` takes the place of a random instance."""
        super().reset(seed=seed)
        instance: Instance | None = (options or {}).get("instance")
        if instance is None:
            sizes = [size_between(self.np_random, size) for size in self._sizes]
            instance = random_instance(self.np_random, *sizes)
        jobs, self._steps = instance.machines.shape
        # Finished jobs look at columns that take no time.
        self._machines, self._durations = (
            np.pad(x, [(0, 0), (0, _EDGES_PER_JOB)]) for x in instance
        )
        self._jobs, self._next = np.arange(jobs), np.zeros(jobs, int)
        self._job_free, self.job_work = np.zeros(jobs, int), instance.durations.sum(1)
        self._machine_work = np.bincount(instance.machines.ravel(), instance.durations.ravel())
        self._machine_free = np.zeros(len(self._machine_work), int)
        self.schedule: list[Operation] = []
        self._find_the_choice()
        self._first_bound = self._bound = self._lower_bound()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not (action < len(self._legal) and self._legal[action]):
            raise ValueError(f"Job {action} cannot be scheduled now.")
        self._schedule(int(action))
        while np.count_nonzero(self._legal) == 1:
            self._schedule(int(self._legal.argmax()))
        before, self._bound = self._bound, self._lower_bound()
        is_done = not self._legal.any()
        info = {"makespan": makespan(self.schedule)} if is_done else {}
        return self._observation(), (before - self._bound) / self._first_bound, is_done, False, info

    def action_masks(self) -> np.ndarray:
        """It has an entry for each job. The machines' nodes come later, so they are illegal."""
        return self._legal

    def _schedule(self, job: int) -> None:
        machine, duration = self._wanted[job], self._needed[job]
        end = int(self._start[job] + duration)
        self.schedule.append(Operation(job, int(machine), int(self._start[job]), end))
        self._job_free[job] = self._machine_free[machine] = end
        self.job_work[job] -= duration
        self._machine_work[machine] -= duration
        self._next[job] += 1
        self._find_the_choice()

    def _find_the_choice(self) -> None:
        place, is_open = (self._jobs, self._next), self._next < self._steps
        self._wanted, self._needed = self._machines[place], self._durations[place]
        self._start = np.maximum(self._job_free, self._machine_free[self._wanted])
        first = np.where(is_open, self._start, _NEVER).argmin()
        self._now, self._machine = self._start[first], self._wanted[first]
        competes = is_open & (self._wanted == self._machine)
        wait = np.where(competes, self._start + self._needed, _NEVER).min() - self._now
        self._legal = competes & (self._start <= self._now + self._delay * wait)

    def _lower_bound(self) -> float:
        if not self._legal.any():
            return makespan(self.schedule)
        of_jobs = np.where(self.job_work > 0, self._start, 0) + self.job_work
        free = np.maximum(self._machine_free, self._now)
        return float(max(of_jobs.max(), (free + self._machine_work).max()))

    def _observation(self) -> dict[str, spaces.GraphInstance]:
        jobs, unit, now = len(self._jobs), LONGEST_OPERATION, self._now
        left, is_open = max(self._bound - now, 1), self._next < self._steps
        wait = np.where(is_open, self._start - now, 0)
        busy = np.maximum(self._machine_free - now, 0)
        queued = np.bincount(self._wanted, self._needed, len(busy))
        of_the_longest = self.job_work[self._legal].max(initial=0) - self.job_work

        nodes = np.zeros((jobs + len(busy), _NODE_FEATURES), np.float32)
        nodes[:jobs, :7] = np.column_stack(
            [
                self._legal,
                is_open,
                self._needed / unit,
                np.tanh(wait / (2 * unit)),
                (wait + self.job_work) / left,
                np.tanh(of_the_longest / (2 * unit)),
                (self._steps - self._next) / max(1, self._steps - self._next.min()),
            ]
        )
        nodes[jobs:, 7:11] = np.column_stack(
            [
                np.arange(len(busy)) == self._machine,
                busy / unit,
                np.tanh(queued / (2 * unit)),
                (busy + self._machine_work) / left,
            ]
        )
        nodes[:, 11] = left / self._first_bound

        ahead = self._next[:, None] + np.arange(_EDGES_PER_JOB)
        job, step = (ahead < self._steps).nonzero()
        machines, durations = (
            x[self._jobs[:, None], ahead] for x in (self._machines, self._durations)
        )
        arrival = wait[:, None] + durations.cumsum(1) - durations
        slack = arrival - (busy + queued)[machines]
        edges = np.stack([durations / unit, arrival / (2 * unit), np.tanh(slack / unit)], 2)
        edges = np.column_stack([edges[job, step], step == 1]).astype(np.float32)
        links = np.column_stack([job, jobs + machines[job, step]])
        return {"shop": spaces.GraphInstance(nodes, edges, links)}


def most_work_remaining(env: JobShop) -> int:
    """The usual dispatching rule. It gives a schedule with no delay if the env's `delay` is 0."""
    return int(np.where(env.action_masks(), env.job_work, -1).argmax())
