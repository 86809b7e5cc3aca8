"""Training from Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlkit.config.compose import compose_config, given_keys
from rlkit.config.keys import flatten
from rlkit.config.saved import resumed_if_asked
from rlkit.errors import ConfigError
from rlkit.job import prepare_job
from rlkit.plugins.registry import Registry
from rlkit.tracking.run_dir import RunDir, read_json
from rlkit.training.recording import run_training

if TYPE_CHECKING:
    from rlkit.inference.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Result:
    policy: "Policy" = field(repr=False)
    """With several policies, the first that was trained."""
    policies: dict[str, "Policy"] = field(repr=False, default_factory=dict)
    """All of them, by name."""
    history: list[dict[str, float]] = field(repr=False)
    """The rows of result.jsonl, one for each iteration."""
    plan: dict[str, Any] = field(repr=False)
    """The content of plan.json."""
    stop_reason: str
    """The stop key that ended the run, such as `stop.iterations`."""
    run_dir: Path
    checkpoint: Path
    mlflow_run_id: str | None

    @property
    def metrics(self) -> dict[str, float]:
        """The last iteration's row."""
        return self.history[-1]


def train(
    env: str | Callable[..., Any] | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    experiment: str | None = None,
    config_dir: str | Path | None = None,
    run_dir: str | Path | None = None,
) -> Result:
    """Train as `python -m rlkit` does.

    Args:
        env: A Gymnasium id, `module:Class`, an env class, or a function that returns a new env.
            By default, the one that the experiment names.
        overrides: Config keys, dotted or nested, as in `{"stop.iterations": 3}`. A string for a
            whole section chooses a preset: `{"optimizer": "sgd"}`. Or a list of arguments as on
            the command line: `["optimizer=sgd", "stop.iterations=3"]`.
        experiment: The name that `+experiment=` takes.
        config_dir: The directory that `--config-dir` takes.
        run_dir: Where the results go. By default, a new directory under `outputs/`. A run that
            is resumed, by `{"resume": result.run_dir}`, stays where it is.

    Raises:
        ConfigError: The run cannot work as it was asked for.
        TrainingError: The run had started and cannot go on.
    """
    values = dict(overrides) if isinstance(overrides, Mapping) else {}
    arguments = [] if isinstance(overrides, Mapping) else list(overrides)
    if isinstance(overrides, str):
        raise ConfigError(f"overrides is one string. Pass a list or a dict: {overrides.split()}.")
    if experiment is not None:
        arguments.insert(0, f"+experiment={experiment}")
    if env is not None:
        values["env.id"] = _name_of(env)
    config = compose_config(arguments, values, config_dir, Registry().config_dirs())
    if config.command != "train":
        raise ConfigError(f"command={config.command} is for the command line. Leave it out here.")

    config = resumed_if_asked(config, Path(run_dir)) if run_dir else config
    named = [*given_keys(arguments), *flatten(values)]
    job = prepare_job(config, env if callable(env) else None, named)
    files = RunDir(config.resume or run_dir or f"outputs/{datetime.now():%Y-%m-%d/%H-%M-%S-%f}")
    trained = run_training(job, files)
    return Result(
        policy=trained.policies[job.env.trained_policies[0].name],
        policies=trained.policies,
        history=files.read_results(),
        plan=read_json(files.plan),
        stop_reason=trained.stop_reason,
        run_dir=files.path,
        checkpoint=trained.checkpoint,
        mlflow_run_id=read_json(files.mlflow_link).get("run_id"),
    )


def _name_of(env: object) -> str:
    if isinstance(env, str):
        return env
    if not callable(env):
        raise ConfigError(
            f"env is an instance of {type(env).__name__}, and rlkit makes its own copies. Pass an "
            "id, a class, or a function that returns a new env."
        )
    env = getattr(env, "func", env)  # functools.partial
    return f"{env.__module__}:{getattr(env, '__qualname__', type(env).__qualname__)}"
