"""This process's part in a run that torchrun started."""

import sys

from rlkit.config.schema import Config
from rlkit.errors import ConfigError, warn
from rlkit.planning.machine import torchrun


def take_place_under_torchrun(config: Config, in_a_sweep: bool) -> None:
    """Of several learners, only the first returns from this, so only it makes an env."""
    if (launch := torchrun()) is None:
        return
    if config.num_learners == 1:
        warn(
            f"Warning: torchrun started {launch.processes} processes, and each is training alone. "
            f"To train together, set num_learners={launch.processes}."
        )
    elif in_a_sweep:
        raise ConfigError("A sweep cannot run under torchrun. Start it directly.")
    elif launch.rank > 0 and launch.processes == config.num_learners:
        from rlkit.distributed.follower import follow

        follow(None, launch.rank, launch.processes, launch.local_rank)
        sys.exit(0)
