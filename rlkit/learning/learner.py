"""The learner, which trains one policy and holds all the state that belongs to it alone."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlkit.checkpoints.storable import from_storable, to_storable
from rlkit.data.batch import Batch
from rlkit.data.views import View
from rlkit.envs.spare import SpareEnv
from rlkit.errors import ConfigError, TrainingError
from rlkit.execution.cuda_graph import side_stream
from rlkit.execution.host import on_the_host
from rlkit.execution.python_state import apply_settings, settings_of
from rlkit.execution.readback import read_together
from rlkit.importing import check_options, import_object
from rlkit.job import PolicyJob
from rlkit.learning.adaptive_rate import AdaptiveRate
from rlkit.learning.backends.base import Updater
from rlkit.learning.changes import Changes
from rlkit.learning.extra_losses import ExtraLosses
from rlkit.learning.group import LearnerGroup, LearnerLostError
from rlkit.learning.method_checks import check_algorithm_methods, check_model_methods
from rlkit.learning.metric_sums import MetricSums
from rlkit.learning.minibatches import Minibatch
from rlkit.learning.model_checks import check_layers
from rlkit.learning.networks import Networks
from rlkit.learning.normalizers import ObservationMoments
from rlkit.learning.postprocess import Postprocessor
from rlkit.learning.run import Run, RunControls, Scalars, Training
from rlkit.logs.logs import Logs
from rlkit.models.arrays import has_finite_norm
from rlkit.models.network import PolicyNetwork
from rlkit.models.recorders import learning_recorder, on_fallback
from rlkit.planning.budget import Progress, level_at
from rlkit.planning.plan import Plan
from rlkit.plugins.callbacks import Callback, CallbackFactory, implementing
from rlkit.plugins.metrics import CallbackMetrics, checked_metrics, returned_or_written
from rlkit.seeding import Stream

_IN_EVERY_ROUND = "postprocess_trajectory", "postprocess_batch", "on_train_batch", "on_episode_end"
_UPDATES_FOR_EVERY_PHASE = 10_000

_READ_AFTER_CLOSING = {"policy", "model", "progress"}


class UndoneUpdateError(TrainingError):
    """An update failed, and what it had changed has been put back."""


class UpdateRequest(NamedTuple):
    """All that another learner needs to take part in an update."""

    policy: str
    batch: Batch
    progress: Progress
    state: dict[str, Any]


class Learner(ABC):
    """Postprocesses a policy's batches, and has a backend run the algorithm's step on them."""

    backend: Any

    def __init__(
        self,
        policy: PolicyJob,
        model: PolicyNetwork,
        progress: Progress,
        group: LearnerGroup,
        controls: RunControls,
        plan: Plan,
        callbacks: Sequence[CallbackFactory],
        logs: Logs | None,
        spare: SpareEnv,
    ) -> None:
        config = policy.config
        self.policy, self.model, self.progress, self.group = policy, model, progress, group
        self.who = f"Algorithm {config.algorithm.name}"
        self.logs = logs
        self.rng = policy.generator(Stream.SHUFFLE)
        self.counts: dict[str, Any] = {}
        """This iteration's metrics that are not the algorithm's own."""
        self._budget = plan.budget
        self._scalars = Scalars(plan.budget, model.device)
        self._is_in_an_iteration = self._has_checked_for_steps = False

        self.callbacks = [Callback(factory) for factory in callbacks]
        self.views = self._all_views()
        model.trains_in_eval_mode = policy.algorithm.recomputes_what_it_sampled
        self.networks = Networks(model, policy, group)
        self._first_weights = model.flat.data.clone()
        self._adaptive_rate = None
        if config.optimizer.schedule == "adaptive_kl":
            self._adaptive_rate = AdaptiveRate(self.networks.optimizer.lr, config, model, group)
        self.extra_losses = ExtraLosses(model, self.callbacks, self.networks.router)
        training = Training(
            *(self.networks, self._scalars, self.extra_losses, self.step_policy, self.minibatches),
            estimate=lambda rows, gamma: self.postprocessor.estimate(rows, gamma),
        )
        self.run = Run(policy, model, progress, controls, spare, training)
        self.callback_metrics = CallbackMetrics(self.callbacks, self.run)
        lanes = plan.sampling.env_copies * policy.spec.seats
        self.postprocessor = Postprocessor(self.run, policy, self.callbacks, lanes)
        self.obs_moments = ObservationMoments(model.filter) if config.env.normalize_obs else None
        self.algorithm = self._make_algorithm()
        callers = self.algorithm, *(callback.code for callback in self.callbacks)
        check_model_methods(model, config.model, callers)
        with side_stream(model.device):
            check_layers(policy, model)
        self._checked_settings = settings_of(model)
        self._changes = Changes(model, self.networks)
        self._may_change_in_any_round = any(
            implementing(self.callbacks, hook) for hook in _IN_EVERY_ROUND
        )
        self._has_followed_changes = False
        sums = MetricSums(self.who, policy.plan.rows_per_step)
        weights, router = self.networks.weights, self.networks.router
        self.updater = Updater(self.algorithm, model, weights, group, sums, router.settle)
        self.recorder = learning_recorder(policy, model.device, self._parts_of_the_step)
        router.on_change = self.recorder.note_change
        self._is_recorded = policy.plan.paths.is_recorded
        self._expect_users_code()
        if self._is_recorded and self.runs_its_own_loop:
            self.recorder.fall_back("it has an update method, and only a step can be captured.")

    @property
    def runs_its_own_loop(self) -> bool:
        """Whether the algorithm has an `update`. Its `step`, if any, is then its own business."""
        return hasattr(self.algorithm, "update") and not self.policy.algorithm.replay

    def start_batch(self) -> None:
        """Called before each batch is sampled."""
        if not self._has_followed_changes:
            self._has_followed_changes = True
            self.follow_changes()
        if (key := self.policy.algorithm.heads.exploration) is not None:
            level = level_at(getattr(self.policy.config.algorithm, key), self.progress.timesteps)
            if self.counts.get("train/exploration") != level:
                self.model.body.exploration.fill_(level)
                self.counts["train/exploration"] = level

    @abstractmethod
    def learn(self, batch: Batch, env_steps: int) -> None: ...

    def learn_from_logs(self, updates: int) -> None:
        self.update(None, updates)

    def close(self) -> None:
        """Free its graphs, its optimizers and its copies of the data."""
        self.recorder.close()
        del self.run._training  # a callback may keep its run
        # Its parts refer to each other, and would wait for the cycle collector.
        for name in vars(self).keys() - _READ_AFTER_CLOSING:
            delattr(self, name)

    def run_update(self, request: UpdateRequest) -> None:
        """Take part in the first learner's update."""
        vars(self.progress).update(vars(request.progress))
        self._restore(request.state)
        self._is_in_an_iteration = False
        self.update(request.batch, request.batch.size)

    def end_iteration(self, others: Mapping[str, Any] = MappingProxyType({})) -> dict[str, float]:
        """Return the iteration's metrics, and these `others`, which may be tensors."""
        self._changes.accept()
        self._has_followed_changes = False
        learned = self._take_means()
        if self._is_in_an_iteration:
            learned |= returned_or_written(partial(self._hook, "end_iteration"), learned)
        counts, self.counts, self._is_in_an_iteration = self.counts, {}, False
        if self.updater.updates and not self._has_checked_for_steps:
            self._check_for_steps()
        requested = self.policy.config.algorithm.train_batch_size
        metrics = {"batch/requested": requested, "batch/realized": 0, **counts, **learned}
        metrics |= {**self.extra_losses.take_metrics(), **others}
        return checked_metrics(read_together(metrics, self.model.device), self.who)

    def follow_changes(self) -> None:
        """Take in hooks, frozen layers and attributes that have changed since the last update."""
        self.networks.require_all_known()
        self.recorder.look_again()
        if not self._changes.follow():
            return
        if (settings := settings_of(self.model)) != self._checked_settings:
            self._checked_settings = settings
            with side_stream(self.model.device):
                check_layers(self.policy, self.model)
            self._changes.accept()
        sampler = self.policy.config.sampler
        if sampler.on_ray and self.model.revision.has_hooks > self._changes.was_built_with_hooks:
            raise ConfigError(
                "sampler=ray acts with copies of the model, which a hook that is added to it later "
                "cannot reach. Register the hook in the model's constructor."
            )
        self._expect_users_code()

    def step_policy(self, minibatch: Minibatch, per_row_loss: Tensor) -> Tensor:
        if self._adaptive_rate is not None:
            self._adaptive_rate.adapt(minibatch)
        weights = self.networks.weights.like(per_row_loss)
        return self.networks.router.step_policy(per_row_loss, weights)

    def minibatches(self, batch: Batch) -> Iterator[Minibatch]:
        raise TrainingError(f"{self.who} learns from replay, which has draws and no minibatches.")

    def require_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise TrainingError(
                f"The loss or its gradient is not finite in iteration "
                f"{self.progress.iterations + 1}. Earlier checkpoints are intact. Try a lower "
                "optimizer.lr, or env.normalize_obs."
            )

    def state_dict(self, with_buffer: bool) -> dict[str, Any]:
        """Return the state as CPU tensors and plain data. Everything but the buffer is a copy."""
        state = {name: part.state_dict() for name, part in self._stateful_parts().items()}
        state |= self.networks.state_dict() | {"updates": self.updater.updates}
        state["random"] = {"shuffle": self.rng.bit_generator.state, "torch": torch.get_rng_state()}
        if self.model.device.type == "cuda":
            state["random"]["cuda"] = torch.cuda.get_rng_state(self.model.device)
        state = to_storable(state, self.who)
        state["callbacks"] = {
            callback.label: to_storable(callback.call("state_dict"), callback.who)
            for callback in implementing(self.callbacks, "state_dict")
        }
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            if name in state or name != "adaptive_rate":  # the schedule may be new to the run
                part.load_state_dict(state[name])
        self.networks.load_state_dict(state)
        self.updater.updates = state["updates"]
        self.rng.bit_generator.state = state["random"]["shuffle"]
        torch.set_rng_state(state["random"]["torch"])
        if self.model.device.type == "cuda" and "cuda" in state["random"]:
            torch.cuda.set_rng_state(state["random"]["cuda"], self.model.device)
        for callback in implementing(self.callbacks, "load_state_dict"):
            if callback.label in state["callbacks"]:
                callback.call("load_state_dict", state=state["callbacks"][callback.label])

    def load_normalizers(self, saved: dict[str, Any], names: Collection[str]) -> None:
        """Take those of these statistics that both runs have."""
        for name, part in self._stateful_parts().items():
            if name in names and name in saved:
                part.load_state_dict(from_storable(saved[name]))

    @abstractmethod
    def _choose_backend(self) -> None: ...

    @abstractmethod
    def _train(self, batch: Any, env_steps: int) -> None:
        """Make the updates that this batch is owed. With no batch, make `env_steps` on the logs."""

    @abstractmethod
    def _take_means(self) -> dict[str, float]:
        """Return what the algorithm's steps reported in this iteration."""

    def _parts_of_the_step(self) -> list[object]:
        losses = (callback.instance for callback in implementing(self.callbacks, "loss"))
        return [*self._changes.modules(), self.algorithm, *losses]

    def _expect_users_code(self) -> None:
        """rlkit's own code allows for padding, and changes no layer between two updates."""
        has_hooks = self._changes.hooked is not None
        is_built_in = type(self.algorithm).__module__.startswith("rlkit.")
        updater = self.updater
        updater.has_users_loss = self.extra_losses.exist or not is_built_in
        updater.loss_allows_for_padding = is_built_in and self.extra_losses.allow_for_padding
        updater.has_users_layers = has_hooks or not self.policy.parts.are_built_in
        self.recorder.always_looks = updater.has_users_loss
        self.recorder.on_fallback = on_fallback(self.policy, has_hooks)

    def _hook(self, name: str, *arguments: Any) -> Any:
        """Call one of the optional methods of an algorithm that has a `step`."""
        method = None if self.runs_its_own_loop else getattr(self.algorithm, name, None)
        return method and method(*arguments)

    def update(self, batch: Batch | None, env_steps: int) -> None:
        """Set the schedules, and make the updates that a batch which has been taken in is owed."""
        config, progress = self.policy.config.optimizer, self.progress
        if self._adaptive_rate is None:
            rate = self._budget.scheduled(config.lr, config.schedule, progress)
            if self.counts.get("train/lr") != rate or self.group.size > 1:
                self.networks.optimizer.lr.fill_(rate)
                self.counts["train/lr"] = rate
        else:
            self._adaptive_rate.start_batch()
        self._scalars.follow(progress)
        self.networks.router.settle()  # a callback may have stepped a network
        if starts := not self._is_in_an_iteration:
            self._is_in_an_iteration = True
            self.networks.router.start_iteration()
            self._hook("start_iteration")
            self.recorder.note_pause()
        if starts or self._may_change_in_any_round:
            self.follow_changes()
        if self._is_recorded and self.recorder.has_fallen_back:  # so padding is of no more use
            self._is_recorded = False
            self._choose_backend()
        with side_stream(self.model.device), self.group.together():
            self._train(batch, env_steps)
            self.networks.router.settle()
        self.networks.weights.rows = None  # a callback's loss has rows of its own
        if self._adaptive_rate is not None:
            self.counts["train/lr"] = self.networks.optimizer.lr
        self.require_finite(has_finite_norm(self.model.flat.data))

    def _update_together(self, batch: Batch) -> None:
        weights = to_storable(self.model.state_dict(), "The model")
        state = self.state_dict(with_buffer=False) | {"model": weights}
        state["settings"] = settings_of(self.model)
        portable = batch.portable(self.model.body.state_view)
        try:
            self.group.broadcast(UpdateRequest(self.policy.name, portable, self.progress, state))
            self.update(batch, batch.size)
        except LearnerLostError as error:
            self._restore(state)
            raise UndoneUpdateError(str(error)) from None

    def _restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        apply_settings(self.model, state["settings"])
        self.load_state_dict(from_storable(state))

    def _check_for_steps(self) -> None:
        optimizes_by_itself = not torch.equal(self.model.flat.data, self._first_weights)
        if not (self.runs_its_own_loop or self.networks.have_stepped or optimizes_by_itself):
            raise TrainingError(
                f"{self.who} has trained no network. What its step returns is only "
                "logged: give the loss to run.step(minibatch, loss)."
            )
        if not self.networks.optimizer.steps:
            has_phases = getattr(self.algorithm, "phase", None) is not None
            if has_phases and self.updater.updates < _UPDATES_FOR_EVERY_PHASE:
                return  # the policy's turn may be yet to come
            if self.extra_losses.exist:
                raise TrainingError(
                    f"{self.who} has not called run.step, which is what adds the loss of a "
                    "callback or a model. Train the policy by run.step, or remove that loss."
                )
            if (name := self.networks.router.reaches_the_policy) and not optimizes_by_itself:
                raise TrainingError(
                    f"{self.who} has not called run.step, and only that trains the policy. Give it "
                    f"the loss that the network '{name}' gets, and it trains both. If the policy "
                    "is meant to stay, detach its outputs."
                )
        self._has_checked_for_steps = True

    def _make_algorithm(self) -> Any:
        spec, config = self.policy.algorithm, self.policy.config.algorithm
        setting, options = f"algorithm.name={config.name}", config.custom_config
        make = import_object(spec.make, setting) if isinstance(spec.make, str) else spec.make
        options = options if spec.takes_options else {}  # the plan has given notice
        check_options(make, options, "algorithm.custom_config", positional=1)
        with on_the_host():  # from where add_network moves them
            algorithm = make(self.run, **options)
        if not hasattr(algorithm, "update") and not hasattr(algorithm, "step"):
            raise ConfigError(f"{setting} has no step method. Add one, which makes one update.")
        if spec.replay and hasattr(algorithm, "update") and not hasattr(algorithm, "step"):
            raise ConfigError(f"{setting} learns from replay. Rename its update method to step.")
        if spec.capturable and not spec.replay and hasattr(algorithm, "update"):
            raise ConfigError(
                f"{setting} is declared capturable, and only a step can be captured. Turn its "
                "update method into one, or remove capturable=True."
            )
        check_algorithm_methods(algorithm, setting, bool(spec.replay))
        return algorithm

    def _all_views(self) -> Mapping[str, View]:
        views = dict(self.model.body.views)
        for callback in self.callbacks:
            self.model.check_views(callback.views, callback.who)
            for name, view in callback.views.items():
                if views.setdefault(name, view) != view:
                    raise ConfigError(
                        f"{callback.who}: '{name}' is already {views[name]}. Rename it."
                    )
        return views

    def _stateful_parts(self) -> dict[str, Any]:
        parts = {
            "optimizer": self.networks.optimizer,
            "adaptive_rate": self._adaptive_rate,
            "algorithm": self.algorithm,
            "obs_moments": self.obs_moments,
            "return_moments": self.postprocessor.reward_scaler,
        }
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}
