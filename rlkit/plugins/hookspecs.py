"""The hooks. Mark each with `@rlkit.hookimpl`, and take only the arguments you need."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import pluggy

from rlkit.data.batch import Batch
from rlkit.data.drawn import DrawnSteps
from rlkit.data.trajectories import Trajectory

# `rlkit.Run`, `rlkit.Distribution`, `rlkit.Episode` and `torch.Tensor` belong to higher layers.
Run: TypeAlias = Any
Distribution: TypeAlias = Any
Episode: TypeAlias = Any
Tensor: TypeAlias = Any

PROJECT = "rlkit"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Register = Callable[[str, Any], None]
Metrics = Mapping[str, float] | None


class PluginHooks:
    """A plugin's module implements these. They only add names, so installing it changes no run.

    Each is given `register(name, thing)`. A `module:name` string can stand for the thing, which is
    then imported only by runs that use it.
    """

    @hookspec
    def register_models(self, register: Register) -> None:
        """`model(spec, **custom_model_config)` makes an encoder, or is a subclass of `Model`."""

    @hookspec
    def register_memories(self, register: Register) -> None:
        """A subclass of `Memory`, called with `(features, config, **memory_config)`."""

    @hookspec
    def register_distributions(self, register: Register) -> None:
        """A subclass of `Distribution` that has `num_params`."""

    @hookspec
    def register_optimizers(self, register: Register) -> None:
        """A `torch.optim.Optimizer`, called with `(parameters, lr=lr, **custom_config)`."""

    @hookspec
    def register_envs(self, register: Register) -> None:
        """`env(**kwargs)` makes an env."""

    @hookspec
    def register_callbacks(self, register: Register) -> None:
        """A class that implements some `CallbackHooks`."""

    @hookspec
    def register_advantage_estimators(self, register: Register) -> None:
        """`estimator(batch, gamma, gae_lambda)` returns `(advantages, value_targets)`."""

    @hookspec
    def register_algorithms(self, register: Register) -> None:
        """An algorithm's class, or an `AlgorithmSpec` that names it."""

    @hookspec
    def register_commands(self, register: Register) -> None:
        """`command(invocation, **command_config)`, or a `Command` that names it."""

    @hookspec
    def register_config_dirs(self, register: Register) -> None:
        """The path of a directory that is laid out like `conf/`."""


class CallbackHooks:
    """A callback's class implements these. It acts only in runs that list it in `callbacks`."""

    @hookspec
    def on_run_start(self, run: Run) -> None:
        """The model is built. When a run resumes, `load_state_dict` follows."""

    @hookspec
    def postprocess_trajectory(self, trajectory: Trajectory, run: Run) -> None:
        """Before advantages: change rewards, add columns, or set `advantage` yourself."""

    @hookspec
    def postprocess_batch(self, batch: Batch, run: Run) -> None:
        """The same for all trajectories at once."""

    @hookspec
    def on_train_batch(self, batch: Batch, run: Run) -> None:
        """The batch as the learner is about to get it."""

    @hookspec
    def transform_draw(self, steps: DrawnSteps, run: Run) -> None:
        """With replay: change the steps of each draw, before the algorithm gets them."""

    @hookspec
    def loss(
        self,
        rows: Mapping[str, Tensor],
        distribution: Distribution,
        value: Tensor,
        mask: Tensor,
        features: Tensor | None,
        run: Run,
    ) -> Tensor | None:
        """A term to add to each minibatch's loss: one value for each row, or their mean."""

    @hookspec
    def on_episode_end(self, episode: Episode, run: Run) -> Metrics:
        """Metrics to average over the latest 100 episodes."""

    @hookspec
    def on_iteration_end(self, metrics: Mapping[str, float], run: Run) -> Metrics:
        """Metrics to log with this iteration's."""

    @hookspec
    def on_evaluation_end(
        self, metrics: Mapping[str, float], episodes: Sequence[Episode], run: Run
    ) -> Metrics:
        """Metrics to log with this evaluation's."""

    @hookspec
    def on_result(self, metrics: Mapping[str, float], run: Run) -> None:
        """The iteration's finished row. Of several policies' callbacks, only the first's get it."""

    @hookspec
    def on_run_end(self, status: str, run: Run) -> None:
        """`status` is FINISHED, FAILED or KILLED."""

    @hookspec
    def state_dict(self) -> Any:
        """What to keep in checkpoints: tensors, arrays, numbers and text, in dicts and lists."""

    @hookspec
    def load_state_dict(self, state: Any) -> None:
        """Take it back."""
