"""Hindsight experience replay (Andrychowicz et al., arXiv:1707.01495)."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import rlkit


class Hindsight:
    """Replaces the goals of drawn steps with ones that their episodes achieved."""

    @rlkit.hookimpl
    def on_run_start(self, run: rlkit.Run) -> None:
        self._config, self._rng = run.config, np.random.default_rng([run.config.seed, *b"goals"])
        env = run.spare_env()
        if (reward := _method(env, "compute_reward")) is None:
            raise rlkit.ConfigError(
                f"algorithm.hindsight: {run.config.env.id} has no method "
                "compute_reward(achieved_goal, desired_goal, info). Add it, or remove the key."
            )
        terminated = _method(env, "compute_terminated")
        adapted = partial(_on_tensors, env) if run.config.env.vectorize == "tensor" else _OnRows
        self._reward, self._terminated = adapted(reward), terminated and adapted(terminated)
        self._has_checked = self._ends_at_its_goal = False

    @rlkit.hookimpl
    def transform_draw(self, steps: rlkit.DrawnSteps) -> None:
        algorithm, (first, last) = self._config.algorithm, steps.episode
        share = algorithm.hindsight_goals / (algorithm.hindsight_goals + 1)
        chosen = self._rng.random(steps.size) < share
        earliest = {"future": 1, "final": last, "episode": first + 1}[str(algorithm.hindsight)]
        goals = steps.observed("achieved_goal", self._rng.integers(earliest, last + 1))
        histories, of_row = np.unique(steps.histories, return_inverse=True)
        if len(histories) < steps.size:  # a memory reads them in turn, so they need one goal
            leaders, order = np.empty_like(histories), self._rng.permutation(steps.size)
            leaders[of_row[order]] = order
            chosen, goals = chosen[leaders[of_row]], goals[leaders[of_row]]

        n_step = np.arange(algorithm.n_step)
        window = np.minimum(n_step, steps.lengths[:, None] - 1)
        achieved = steps.observed("achieved_goal", window + 1)
        infos = np.full(window.shape, {})
        if keys := self._config.env.info_keys:
            columns = (steps.column(f"info.{key}", window).flat for key in keys)
            infos.flat[:] = [
                dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)
            ]
        if not self._has_checked:
            self._check_rewards(steps, achieved[:, 0], infos[:, 0])

        if not self._terminated and steps.terminated.any():
            self._lift_ends_at_the_goal(steps, achieved, infos, chosen)

        relabelled = np.nonzero(chosen[:, None] & (n_step == window))
        if len(relabelled[0]):
            arguments = achieved[relabelled], goals[relabelled[0]], infos[relabelled]
            steps.set_observed("desired_goal", goals[chosen], chosen)
            steps.rewards[relabelled] = self._clipped(self._reward(*arguments))
            if self._terminated:
                steps.terminated[relabelled] = self._terminated(*arguments)
            elif self._ends_at_its_goal:
                steps.terminated[relabelled] |= self._is_at_the_goal(*arguments)

    @rlkit.hookimpl
    def state_dict(self) -> Any:
        return {**self._rng.bit_generator.state, "ends_at_its_goal": self._ends_at_its_goal}

    @rlkit.hookimpl
    def load_state_dict(self, state: Any) -> None:
        self._rng.bit_generator.state = state
        self._ends_at_its_goal = state.get("ends_at_its_goal", False)

    def _clipped(self, rewards: np.ndarray) -> np.ndarray:
        limit = self._config.env.clip_reward
        return rewards if limit is None else rewards.clip(-limit, limit)

    def _is_at_the_goal(self, achieved: Any, desired: Any, infos: Any) -> np.ndarray:
        """Return whether these steps get the same reward as reaching the goal would."""
        return self._reward(achieved, desired, infos) == self._reward(desired, desired, infos)

    def _lift_ends_at_the_goal(
        self, steps: rlkit.DrawnSteps, achieved: Any, infos: Any, chosen: np.ndarray
    ) -> None:
        """Infer terminations for an env without `compute_terminated`.

        Once it has ended at its goal, reaching any goal counts as an end.
        """
        rows, places = np.nonzero(steps.terminated)
        desired = steps.observed("desired_goal")[rows]
        at_goal = self._is_at_the_goal(achieved[rows, places], desired, infos[rows, places])
        self._ends_at_its_goal |= bool(at_goal.any())
        steps.terminated[rows, places] = ~(at_goal & chosen[rows])

    def _check_rewards(self, steps: rlkit.DrawnSteps, achieved: Any, infos: Any) -> None:
        self._has_checked, paid = True, steps.rewards[:, 0]
        computed = self._clipped(self._reward(achieved, steps.observed("desired_goal"), infos))
        # A few may differ, where an env moves the goal as soon as it is reached.
        if (differs := ~np.isclose(computed, paid, rtol=1e-3, atol=1e-4)).mean() > 0.1:
            _tell(
                f"Warning: the env's compute_reward gives {computed[differs][0]:g} for a step "
                f"that paid {paid[differs][0]:g}, so relabelled steps are paid on other terms. "
                "Move what wrappers or callbacks add into it, and list the infos that it reads "
                "in env.info_keys."
            )


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    """Return it from the outermost wrapper that has it, or else from the env."""
    if env is None or hasattr(env, name):
        return getattr(env, name, None)
    inner = (getattr(env, layer, None) for layer in ("env", "aec_env", "unwrapped"))
    return _method(next((x for x in inner if x is not None and x is not env), None), name)


def _on_tensors(env: Any, method: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """Adapt a tensor env's method, which takes rows of goals and a dict of columns."""
    import torch  # which the plan does without

    device = env.reset(seed=0)[0]["achieved_goal"].device
    moved = partial(torch.as_tensor, device=device)

    def call(achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        info = {key: moved([x[key] for x in infos]) for key in (infos[0] if len(infos) else ())}
        return method(moved(achieved), moved(desired), info).reshape(-1).cpu().numpy()

    return call


class _OnRows:
    """A goal env's method, for many steps. Only some take them all at once, so that is tried."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        self._takes_rows: bool | None = None

    def __call__(self, *arguments: np.ndarray) -> np.ndarray:
        if self._takes_rows:
            return np.ravel(self._method(*arguments))
        each = np.ravel([self._method(*row) for row in zip(*arguments, strict=True)])
        if self._takes_rows is None and len(np.unique(each)) > 1:
            try:
                together = np.ravel(self._method(*arguments))
                self._takes_rows = together.shape == each.shape and np.allclose(together, each)
            except Exception:  # whatever one that was written for a single step runs into
                self._takes_rows = False
            if not self._takes_rows:
                name = getattr(self._method, "__name__", "method")
                _tell(f"Notice: the env's {name} takes one step at a time, which is slower.")
        return each
