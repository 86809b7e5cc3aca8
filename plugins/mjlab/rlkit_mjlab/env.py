"""One of mjlab's tasks, in mjlab's own wrapper for rsl_rl's protocol."""

from importlib.util import find_spec
from typing import Any

import torch

import rlkit


def make(num_envs: int, device: str, task: str, staggered: bool = True) -> Any:
    """With `staggered`, the first episodes are cut short at random, so that copies end apart."""
    if find_spec("mjlab") is None:
        raise rlkit.ConfigError(
            "env.id=mjlab needs mjlab. In rlkit's checkout, run: "
            'pip install "./plugins/mjlab[simulator]"'
        )
    import mjlab.tasks  # noqa: F401
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.rl import RslRlVecEnvWrapper
    from mjlab.tasks.registry import list_tasks, load_env_cfg

    if task not in list_tasks():
        raise rlkit.ConfigError(f"env.kwargs.task={task}: mjlab has {', '.join(list_tasks())}.")
    config = load_env_cfg(task)
    config.scene.num_envs = num_envs
    # Warp wants a device's number.
    env = RslRlVecEnvWrapper(ManagerBasedRlEnv(config, str(torch.empty(0, device=device).device)))
    env.one_per_process = False
    if staggered:
        env.episode_length_buf = torch.randint_like(env.episode_length_buf, env.max_episode_length)
    return env
