"""The `Run`: what algorithms and callbacks are given to work with."""

import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rlkit.config import rules
from rlkit.config.schema import Schedule
from rlkit.data.batch import Batch
from rlkit.envs.spare import SpareEnv
from rlkit.errors import TrainingError
from rlkit.execution.obstacles import note_obstacle
from rlkit.job import PolicyJob
from rlkit.learning.device_batch import rerun
from rlkit.learning.extra_losses import ExtraLosses
from rlkit.learning.minibatches import Minibatch, for_each_row
from rlkit.learning.networks import LearnedScalar, Network, Networks, Target
from rlkit.learning.value_head import ValueHead
from rlkit.models.arrays import Array, float64, running_sums
from rlkit.models.codecs import action_features
from rlkit.models.distributions import Distribution
from rlkit.models.factory import ModelFactory
from rlkit.models.network import PolicyNetwork
from rlkit.models.towers import Ensemble
from rlkit.planning.budget import Budget, Progress


class RunControls(Protocol):
    """What a learner can ask of the whole run."""

    @property
    def run_dir(self) -> Path: ...

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]: ...

    def save(self) -> Path: ...

    def stop(self, reason: str) -> None: ...


class NoControls:
    """Controls that do nothing, for a learner with no envs or files.

    The first learner acts for it.
    """

    run_dir = Path()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        return []

    def save(self) -> Path:
        return self.run_dir

    def stop(self, reason: str) -> None:
        pass


class Scalars:
    """The numbers that a step reads anew on each call, and their schedules."""

    def __init__(self, budget: Budget, device: torch.device) -> None:
        self._budget, self._device = budget, device
        self._scheduled: list[tuple[Tensor, float, Schedule]] = []

    def add(self, value: float, schedule: Schedule) -> Tensor:
        schedule = rules.schedule(math.inf).check("A schedule", schedule)
        self._budget.check_schedule("A schedule", schedule)
        scalar = torch.tensor(float(value), dtype=torch.float64, device=self._device)
        if schedule != "constant":
            self._scheduled.append((scalar, value, schedule))
        return scalar

    def follow(self, progress: Progress) -> None:
        for scalar, start, schedule in self._scheduled:
            scalar.fill_(self._budget.scheduled(start, schedule, progress))


class Training(NamedTuple):
    """What a run trains a policy with."""

    networks: Networks
    scalars: Scalars
    extra_losses: ExtraLosses
    step: Callable[[Minibatch, Tensor], Tensor]
    """Steps the policy's optimizer on a loss for each row."""
    minibatches: Callable[[Batch], Iterator[Minibatch]]
    estimate: Callable[[Any, float | None], tuple[Array, Array]]
    """Gives advantages and value targets."""


class Run:
    """What an algorithm or a callback sees of the run: the config, the model and its training."""

    def __init__(
        self,
        policy: PolicyJob,
        model: PolicyNetwork,
        progress: Progress,
        controls: RunControls,
        spare: SpareEnv,
        training: Training,
    ) -> None:
        spec, env = policy.spec, policy.spec.env
        self.config = policy.config
        self.policy_name, self.agents = spec.name, spec.agents
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.feature_count, self.global_state_size = env.observations.features, env.state_size
        self.action_count = env.actions.width if env.actions.shape else env.actions.parameters
        self.model: nn.Module = model
        self.device = model.device
        self.run_dir = controls.run_dir
        self._policy, self._env, self._model, self._progress = policy, env, model, progress
        self._controls, self._spare, self._training = controls, spare, training

    @property
    def iteration(self) -> int:
        """The number of finished iterations."""
        return self._progress.iterations

    @property
    def timesteps_total(self) -> int:
        """The number of env steps so far."""
        return self._progress.timesteps

    def features(self, obs: np.ndarray) -> np.ndarray:
        """Decode an `obs` column to float32 [rows, feature_count], unscaled and one-hot."""
        return self._env.observations.flatten(obs).astype(np.float32, copy=False)

    def encode_actions(self, actions: Any) -> np.ndarray:
        """Encode a vector env's actions as a batch's `action` column holds them."""
        return self._env.actions.encode(actions)

    def action_features(self, action: Tensor) -> Tensor:
        """Return stored actions as a critic takes them: one-hot, or clipped to their bounds."""
        return action_features(self._env.actions, action)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every env copy, or read an attribute, as `Trainer.call` does."""
        _note_effect("call")
        return self._controls.call(name, *args, **kwargs)

    def spare_env(self) -> Any:
        """Return an env in this process that nothing steps. It gets the calls that copies get."""
        _note_effect("spare_env")
        return self._spare.get()

    def save(self) -> Path:
        """Write a checkpoint that is never rotated out.

        In `on_run_start` and during an update the state is not whole, so the file then appears at
        the end of the iteration.
        """
        _note_effect("save")
        return self._controls.save()

    def stop(self, reason: str = "run.stop") -> None:
        """End the run after this iteration, with this as its `stop_reason`."""
        _note_effect("stop")
        self._controls.stop(reason)

    def step(self, minibatch: Minibatch, loss: Tensor) -> Tensor:
        """Take one optimizer step of the policy on `loss`, which has a value for each row.

        Where a draw has a team's agents side by side, it may have one for each step instead. It
        also trains each added network that `loss` reaches, unless that is held or has a `step` of
        its own. Returns the norm that the policy's gradient had.
        """
        agents = self._policy.plan.rows_per_step
        loss = for_each_row(loss, len(minibatch.value), agents)
        if loss.shape != minibatch.value.shape:
            unit = "row" if agents == 1 else f"row, or for each step of {agents} agents"
            raise TrainingError(
                f"algorithm.name={self.config.algorithm.name} gave a loss of shape "
                f"{tuple(loss.shape)}. It should have one value for each {unit}, and not their "
                "mean."
            )
        loss = self._training.extra_losses.add_to(loss, minibatch, self)
        return self._training.step(minibatch, loss)

    def minibatch(self, rows: MutableMapping[str, Tensor], gradients: bool = True) -> Minibatch:
        """Run the policy on a draw's rows, and return its outputs."""
        with torch.set_grad_enabled(gradients and torch.is_grad_enabled()):
            return Minibatch._of(self.model, rows)

    def minibatches(self, batch: Batch) -> Iterator[Minibatch]:
        """Yield every minibatch of every planned epoch, for an algorithm with `update(batch)`."""
        return self._training.minibatches(batch)

    def reevaluate(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Return each row's log-probability, value and next value, by the present weights.

        They are columns like the batch's own. A memory starts each row from its stored state.
        """
        return rerun(self._model, batch, lambda rows: self._model(rows)[:2])

    def sum_backwards(self, batch: Batch, values: Array, decays: Array) -> Array:
        """Return `sums[t] = values[t] + decays[t] * sums[t + 1]`, within each trajectory."""
        decays = float64(decays) * ~batch["last"]
        return running_sums(float64(values), decays, batch.longest_fragment, backwards=True)

    def distribution(self, params: Tensor) -> Distribution:
        """Build the policy's distribution from parameters, such as a `dist_params` column."""
        return self._model.body.distribution(params)

    def inputs(self, rows: Mapping[str, Tensor]) -> dict[str, Any]:
        """Return a critic's inputs: the normalised `obs`, and `global_state` if there is one."""
        return self._model.critic_inputs(rows)

    def scalar(self, value: float, schedule: Schedule = "constant") -> Tensor:
        """Return a tensor of one number, which a captured step reads anew on each call.

        It follows a schedule as `optimizer.schedule` takes them. Or change it yourself, in place.
        """
        return self._training.scalars.add(value, schedule)

    def make_critic(
        self,
        count: int | None = None,
        *,
        outputs: int | str | None = None,
        takes_action: bool | str = True,
    ) -> nn.Module:
        """Build a module `(inputs, action) -> value [rows]`, shaped by the `model` keys.

        With `count`, that many of them in one module, whose value is [count, rows].
        `outputs` adds a last axis of that size, or with `"actions"` a value for each Discrete
        action or item pointed at. Without `takes_action` it takes the inputs alone, and with
        `"features"` it takes what `action_features` returns.
        """
        factory = ModelFactory.for_policy(self._policy).for_critics_of(self._model)
        make = partial(factory.critic, bool(self._policy.algorithm.replay), outputs, takes_action)
        critic = make() if count is None else Ensemble(make() for _ in range(count))
        return critic.to(self.device)

    def add_network(
        self, name: str, module: nn.Module, lr: float | None = None, *, is_critic: bool = False
    ) -> Network:
        """Train `module` by the `optimizer` keys, or at a constant `lr`, and checkpoint it.

        With `is_critic` it follows `optimizer.critic_lr`, as one from `make_critic` always does.
        """
        return self._training.networks.add(name, module, lr, is_critic)

    def add_value_head(self, name: str, *, outputs: int | None = None) -> ValueHead:
        """Add a second value output to the model. It is trained together with the policy.

        `outputs` adds a last axis of that size, as for a value of each action.
        """
        training = self._training
        return ValueHead(name, self._model, training.networks, training.estimate, outputs)

    def add_parameter(self, name: str, value: float, lr: float | None = None) -> Network:
        """Add one learned number with its own optimizer. Calling the result gives the number."""
        return self.add_network(name, LearnedScalar(value), lr)

    def add_target(self, name: str, of: Network | nn.Module) -> Target:
        """Add a target network of `run.model` or of an added network. It is checkpointed too."""
        return self._training.networks.add_target(
            name, of.module if isinstance(of, Network) else of
        )


def _note_effect(method: str) -> None:
    note_obstacle(f"it calls run.{method}. Move that to a hook, which runs between steps.")
