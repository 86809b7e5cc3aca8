"""What rlkit's sweepers share."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from rlkit.checkpoints.inherited import with_inherited_settings
from rlkit.checkpoints.run_config import run_config
from rlkit.config.compose import finish_config
from rlkit.config.parse import parse_config
from rlkit.config.schema import Config
from rlkit.errors import ConfigError
from rlkit.tracking.objective import direction_for
from rlkit.tracking.run_dir import RunDir
from rlkit.tracking.sweep_command import SweepCommand

_NUMBER = re.compile(r"=-?\d[\d.e+-]*$")


class SteeringSweeper(Sweeper):
    """One that chooses later jobs by the results of earlier ones."""

    def __init__(self, params: Mapping[str, str] | None, **settings: Any) -> None:
        self._params, self._legal = params or {}, set[tuple[str, ...]]()
        self._given: Any = OmegaConf.to_container(OmegaConf.create(settings), resolve=True)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.config, self.hydra_context = config, hydra_context
        self._files, self._command = RunDir(config.hydra.sweep.dir), config.command
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def _config_for(self, fixed: Sequence[str], params: Mapping[str, Any]) -> Config:
        assert self.hydra_context is not None
        assert self.config is not None
        overrides = [*fixed, *as_arguments(params)]
        tree = self.hydra_context.config_loader.load_sweep_config(self.config, overrides)
        with open_dict(tree):
            del tree["hydra"]
        values = SweepCommand.load(self._files).values if self._files.sweep.exists() else {}
        return with_inherited_settings(finish_config(tree, overrides, values, run_config))

    def _launch(
        self, fixed: Sequence[str], params: Sequence[Mapping[str, Any]], first: int
    ) -> list[float | None]:
        """Run a job for each of these `params`, numbered from `first`, and return their scores."""
        assert self.launcher is not None
        jobs = [[*fixed, *as_arguments(each)] for each in params]
        # Composing takes a tenth of a second, in which no job runs, and any number composes.
        kinds = {tuple(_NUMBER.sub("", argument) for argument in job): job for job in jobs}
        self.validate_batch_is_legal([kinds[kind] for kind in kinds if kind not in self._legal])
        self._legal.update(kinds)
        return [_score(job) for job in self.launcher.launch(jobs, first)]

    def _refuse(self, kind: str, changes: Mapping[str, str]) -> None:
        if listed := "; ".join(f"{key}: {change}" for key, change in changes.items()):
            raise ConfigError(
                f"The {kind} in {self._files.path} cannot go on with these changes: {listed}. "
                "Undo them, or choose another hydra.sweep.dir."
            )

    def _direction(self) -> str:
        """Return what `direction=auto` stands for."""
        assert self.config is not None
        ranking = {key: self.config[key] for key in ("objective", "checkpoints")}
        return direction_for(parse_config(ranking))

    def _split(self, arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
        """Return the overrides that have several values, by key, and the others."""
        assert self.hydra_context is not None
        parser = OverridesParser.create(self.hydra_context.config_loader)
        lines = [*(f"{key}={values}" for key, values in self._params.items()), *arguments]
        latest = {each.get_key_element(): each for each in parser.parse_overrides(lines)}
        searched = {key: each for key, each in latest.items() if each.is_sweep_override()}
        if not searched:
            raise ConfigError(
                "hydra/sweeper has nothing to search. Give a range, as in "
                "'optimizer.lr=tag(log,interval(1e-5,1e-2))', or choices: algorithm.gamma=0.9,0.99."
            )
        return searched, [str(o.input_line) for key, o in latest.items() if key not in searched]


def as_arguments(params: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in params.items()]


def _score(job: JobReturn) -> float | None:
    value = job.return_value if job.status is JobStatus.COMPLETED else None
    return value if value is not None and math.isfinite(value) else None
