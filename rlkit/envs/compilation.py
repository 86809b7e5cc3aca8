"""Whether a run's env is compiled, as planned and as it turns out."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from rlkit.envs.compiled import CompiledEnvs, Obstacle, Wanted
from rlkit.envs.info import EnvInfo
from rlkit.envs.native import EnvBuffers
from rlkit.messages import log_once

Compiler = Callable[[Sequence[Any], EnvBuffers, Wanted], CompiledEnvs | Obstacle]


class Compilation:
    """The state of `env.compile` for one source of envs, which all its ports share."""

    def __init__(
        self,
        compiler: Compiler | None = None,
        obstacle: Obstacle | None = None,
        is_required: bool = False,
    ) -> None:
        self.compiler, self.obstacle, self.is_required = compiler, obstacle, is_required
        self.latest: CompiledEnvs | None = None
        """The training copies, once they are compiled."""

    @property
    def is_on(self) -> bool:
        return self.compiler is not None and self.obstacle is None

    def compile(
        self, envs: Sequence[Any], env: EnvInfo, buffers: EnvBuffers, keeps_infos: bool
    ) -> CompiledEnvs | Obstacle:
        assert self.compiler is not None
        wanted = Wanted(
            env.info_keys,
            env.has_separate_masks,
            env.keeps_terminal_obs,
            keeps_infos,
            infos_by_agent=bool(env.team),
            even_if_slower=self.is_required,
        )
        return self.compiler(envs, buffers, wanted)

    def give_up(self, obstacle: Obstacle, level: int = logging.INFO) -> None:
        self.obstacle = obstacle
        log_once(level, f"the env goes on in Python: {obstacle}. {obstacle.fix}".rstrip())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"latest": None}
