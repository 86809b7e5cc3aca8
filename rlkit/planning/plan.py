"""The plan: every number that the sampler and the learners use."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rlkit.envs.compiled import Obstacle
from rlkit.planning.budget import Budget
from rlkit.planning.learning import LearningPlan
from rlkit.planning.logs import LogsPlan
from rlkit.planning.machine import Machine
from rlkit.planning.notices import Notice
from rlkit.planning.paths import Paths
from rlkit.planning.replay import ReplayPlan
from rlkit.planning.sampling import SamplingPlan
from rlkit.planning.workers import Workload


@dataclass(frozen=True)
class NetworkPlan:
    """The layers and sizes of a policy network. They are all empty until it has been built."""

    policy: tuple[str, ...] = ()
    value: tuple[str, ...] = ()
    """Empty without a value head. It starts with `shared` where it has the policy's layers."""
    parameters: int = 0
    trainable: int = 0
    critics: int = 0
    """The parameters that only the value function has."""
    history: int = 0
    """The rows before a batch that each lane of the tape keeps for its views."""
    lookups: int = 0
    """The rows that those views read for one step."""
    state_bytes: int = 0
    acting_bytes: int = 0
    """What a model with memory computes for one lane to act."""
    training_bytes: int = 0
    """What the backward pass keeps of one row."""

    def __str__(self) -> str:
        towers = {"policy": self.policy, "value": self.value}
        layers = (f"{name} {' > '.join(tower)}" for name, tower in towers.items() if tower)
        return "; ".join([*layers, f"{self.parameters:,} parameters"])


@dataclass(frozen=True)
class PolicyPlan:
    """The part of the plan that is about one policy."""

    agents: tuple[str, ...]
    """Empty in an env for one agent."""
    frozen: bool
    learning: LearningPlan | ReplayPlan
    paths: Paths
    algorithm_keys: tuple[str, ...] = ()
    """Those of the `algorithm` section that the algorithm declares."""
    network: NetworkPlan = field(default_factory=NetworkPlan)

    @property
    def rows_per_step(self) -> int:
        return self.learning.agents_per_step if isinstance(self.learning, ReplayPlan) else 1

    def as_plain_data(self) -> dict[str, Any]:
        """Return the fields, and what follows from them for the smallest possible batch."""
        plain, learning = asdict(self), self.learning
        if isinstance(learning, LearningPlan) and not self.agents:
            groups = learning.minibatches(learning.fewest_units)
            plain["learning"] |= {
                "minibatches": [group._asdict() for group in groups],
                "updates": learning.updates(learning.fewest_units),
            }
        return plain


@dataclass(frozen=True)
class Plan:
    """What a run will do: its batch sizes, env copies, backends and budget."""

    sampling: SamplingPlan
    policies: dict[str, PolicyPlan]
    budget: Budget
    notices: tuple[Notice, ...]
    memory_bytes: int = 0
    device_memory_bytes: int = 0
    why_this_device: str | None = None
    """Where `device=auto` had a choice."""
    remarks: tuple[str, ...] = ()
    """What the env's protocol forces on the run."""
    opponents: tuple[str, ...] = ()
    """In words, the sides that have no network of their own."""
    best_by: str = "episode/return_mean"
    """The metric that chooses best.pt. With `iteration`, that is the latest."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """What was chosen for the keys that were left at `auto`, where it is not the plain value."""
    logs: LogsPlan | None = None

    @property
    def is_offline(self) -> bool:
        """Whether it learns from logs alone, and steps no env."""
        return self.sampling.mode == "none"

    @property
    def first_trained(self) -> PolicyPlan:
        """The one that sets the pace: beside one that learns from batches, replay follows."""
        trained = (policy for policy in self.policies.values() if not policy.frozen)
        return min(trained, key=lambda policy: isinstance(policy.learning, ReplayPlan))

    @property
    def learning(self) -> LearningPlan | ReplayPlan:
        return self.first_trained.learning

    @property
    def paths(self) -> Paths:
        return self.first_trained.paths

    @property
    def replays(self) -> bool:
        return isinstance(self.learning, ReplayPlan)

    @property
    def steps_per_iteration(self) -> int:
        """An iteration goes on until it has this many env steps. Any batch has enough for 1."""
        return self.learning.steps_per_iteration if isinstance(self.learning, ReplayPlan) else 1

    @property
    def end(self) -> tuple[int | None, int | None]:
        """The last iteration if all batches are the smallest, and the last step if it is known."""
        sampling, budget = self.sampling, self.budget
        if sampling.counts_agent_steps and not sampling.takes_turns:
            return budget.iterations, None
        each = _rounded_up(self.steps_per_iteration, sampling.smallest_batch)
        last = budget.most_iterations(each)
        if last is None or sampling.smallest_batch != sampling.largest_batch:
            return last, None
        return last, _rounded_up(
            min(last * each, budget.timesteps or last * each), sampling.batch_size
        )

    def workload(self, machine: Machine) -> Workload:
        steps = self.budget.most_steps(max(self.steps_per_iteration, self.sampling.batch_size))
        limits = self.budget.seconds or math.inf, machine.memory_bytes - self.memory_bytes
        return Workload(self.sampling.env_copies, machine.cores, steps, *limits)

    def with_env(self, is_native: bool, obstacle: Obstacle | None) -> "Plan":
        """Return it with the way that the env is stepped."""
        why = obstacle and str(obstacle)
        return self.with_paths(env="native" if is_native else "python", why_env_in_python=why)

    def with_paths(self, **changes: Any) -> "Plan":
        policies = {
            name: replace(policy, paths=replace(policy.paths, **changes))
            for name, policy in self.policies.items()
        }
        return replace(self, policies=policies)

    def as_plain_data(self) -> dict[str, Any]:
        plain, first = asdict(self), self.first_trained.as_plain_data()
        plain["budget"] |= zip(("last_iteration", "last_timestep"), self.end, strict=True)
        if not self.first_trained.agents:
            del plain["policies"]
        return plain | {
            name: first[name] for name in ("learning", "paths", "network", "algorithm_keys")
        }


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step
