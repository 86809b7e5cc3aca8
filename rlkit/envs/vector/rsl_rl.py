"""Envs that speak rsl_rl's `VecEnv` protocol, as Isaac Lab, mjlab and MuJoCo Playground do."""

import re
from collections import Counter
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

_NOT_IN_A_NAME = re.compile(r"[^\w./ -]")


def speaks_rsl_rl(env: object) -> bool:
    return hasattr(env, "get_observations")


class RslRlEnv(VectorEnv[Any, Any, Any]):
    """Presents one as a Gymnasium tensor env, whose Dict observation has the groups."""

    def __init__(self, env: Any, device: str) -> None:
        """`device` is the run's, for an env that does not say where it is."""
        self.env, self.num_envs, self._device = env, env.num_envs, getattr(env, "device", device)
        limit = getattr(env, "max_episode_length", None)
        self.metadata = {
            "autoreset_mode": AutoresetMode.SAME_STEP,
            "one_per_process": getattr(env, "one_per_process", True),
            "can_reset": hasattr(env, "reset"),
            "gives_final_obs": False,
            "horizon": limit and int(limit.max() if hasattr(limit, "max") else limit),
        }
        self.single_observation_space = _space_of(self._observe())
        low, high = getattr(env, "action_bounds", (-np.inf, np.inf))
        self.single_action_space = spaces.Box(low, high, (env.num_actions,))
        self.observation_space = batch_space(self.single_observation_space, 1)
        self.action_space = batch_space(self.single_action_space, 1)
        self._has_stepped = False
        self._sums: dict[str, Any] = {}
        self._terms: Counter[str] = Counter()

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset the env, unless it is new: its episodes may have been staggered."""
        if self._has_stepped and self.metadata["can_reset"]:
            self.env.reset()
        return self._observe(), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._has_stepped = True
        groups, rewards, dones, extras = self.env.step(actions.to(self._device))
        dones = dones.bool().reshape(self.num_envs)
        time_outs = extras.get("time_outs", dones.new_zeros(1)).bool().flatten()
        for name, value in (extras.get("log") or extras.get("episode") or {}).items():
            mean = value.float().mean() if hasattr(value, "float") else float(np.mean(value))
            self._sums[name] = self._sums.get(name, 0) + mean  # tensors stay on their device
            self._terms[name] += 1
        info = {n: x for n, x in extras.items() if n not in ("log", "episode", "observations")}
        return _with_groups(groups, extras), rewards, dones & ~time_outs, dones & time_outs, info

    def take_log(self) -> dict[str, float]:
        """Return the means of what its steps have logged since the last call."""
        sums, terms, self._sums, self._terms = self._sums, self._terms, {}, Counter()
        return {_metric_name(name): float(total) / terms[name] for name, total in sums.items()}

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _observe(self) -> Any:
        seen = self.env.get_observations()
        return _with_groups(*seen) if isinstance(seen, tuple) else seen


def _with_groups(seen: Any, extras: dict[str, Any]) -> Any:
    """Return observations by group. Before rsl_rl 3, all but the policy's came in the extras."""
    if hasattr(seen, "items") or not extras.get("observations"):
        return seen
    return {**extras["observations"], "policy": seen}


def _space_of(groups: Any) -> spaces.Space[Any]:
    if hasattr(groups, "items"):
        return spaces.Dict({name: _space_of(group) for name, group in groups.items()})
    shape = tuple(groups.shape[1:])
    if str(groups.dtype) == "torch.uint8":
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape)


def _metric_name(name: str) -> str:
    parts = (part.lstrip(". -") for part in _NOT_IN_A_NAME.sub("_", name).split("/"))
    return "/".join(["env", *filter(None, parts)])
