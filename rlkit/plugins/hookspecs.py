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
        """Register subclasses of `Memory`, called with `(features, config, **memory_config)`."""

    @hookspec
    def register_heads(self, register: Register) -> None:
        """Register a subclass of `Heads`, or a `HeadsSpec` that names it."""

    @hookspec
    def register_distributions(self, register: Register) -> None:
        """Register subclasses of `Distribution` that have `num_params`."""

    @hookspec
    def register_optimizers(self, register: Register) -> None:
        """Register torch optimizers, called with `(parameters, lr=lr, **custom_config)`."""

    @hookspec
    def register_envs(self, register: Register) -> None:
        """`env(**kwargs)` makes an env."""

    @hookspec
    def register_spaces(self, register: Register) -> None:
        """Register subclasses of `SpaceAdapter`. The first that takes a space is used for it."""

    @hookspec
    def register_env_compilers(self, register: Register) -> None:
        """`compiler(envs, buffers, wanted)` returns `CompiledEnvs`, or else an `Obstacle`."""

    @hookspec
    def register_callbacks(self, register: Register) -> None:
        """Register classes that implement some `CallbackHooks`."""

    @hookspec
    def register_advantage_estimators(self, register: Register) -> None:
        """`estimator(batch, gamma, gae_lambda)` returns `(advantages, value_targets)`."""

    @hookspec
    def register_algorithms(self, register: Register) -> None:
        """Register an algorithm's class, or an `AlgorithmSpec` that names it."""

    @hookspec
    def register_commands(self, register: Register) -> None:
        """`command(invocation, **command_config)`, or a `Command` that names it."""

    @hookspec
    def register_config_dirs(self, register: Register) -> None:
        """Register the path of a directory that is laid out like `conf/`."""


class CallbackHooks:
    """A callback's class implements these. It acts only in runs that list it in `callbacks`."""

    @hookspec
    def on_run_start(self, run: Run) -> None:
        """Called once the model is built. When a run resumes, `load_state_dict` follows."""

    @hookspec
    def postprocess_trajectory(self, trajectory: Trajectory, run: Run) -> None:
        """Change rewards, add columns or set `advantage`, before advantages are estimated."""

    @hookspec
    def postprocess_batch(self, batch: Batch, run: Run) -> None:
        """Like `postprocess_trajectory`, for all trajectories at once."""

    @hookspec
    def on_train_batch(self, batch: Batch, run: Run) -> None:
        """See or change the batch just before the learner gets it."""

    @hookspec
    def transform_draw(self, steps: DrawnSteps, run: Run) -> None:
        """Change the steps of each replay draw before the algorithm gets them."""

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
        """Return a term to add to each minibatch's loss: one value for each row, or their mean."""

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
        """Receive the iteration's final metrics.

        With several policies, only the first's callback does.
        """

    @hookspec
    def on_run_end(self, status: str, run: Run) -> None:
        """`status` is FINISHED, FAILED or KILLED."""

    @hookspec
    def state_dict(self) -> Any:
        """Return state for checkpoints: tensors, arrays, numbers and text, in dicts and lists."""

    @hookspec
    def load_state_dict(self, state: Any) -> None:
        """Take it back."""
