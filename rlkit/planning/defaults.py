"""Chooses the keys that were left at `auto`, from the spaces, the horizon and the budget.

docs/defaults.md gives the reason for each rule, and what it was tried on.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlkit.config.keys import DEFAULTS, value_of
from rlkit.config.parse import with_chosen
from rlkit.config.schema import Config, Normalization
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.planning.budget import Budget
from rlkit.planning.model import PolicySetup, has_custom_distribution, has_images

_LONG_HORIZON, _MANY_ACTIONS = 1000, 7
_MOST_STEPS_EXPLORING, _MOST_WITH_REPLAY = 40_000, 20_000
_SHARE_EXPLORING = 0.4
_SHORT_HORIZON = 250


def with_defaults_chosen(
    shared: PolicySetup, own: Mapping[str, PolicySetup], env: EnvInfo, may_outrun_budget: bool
) -> Config:
    """Choose the unset keys. `own` has the setups of the policies that have keys of their own.

    With `may_outrun_budget`, as for an open-ended Trainer, none decays.
    """
    config = shared.config
    values = {key: value_of(DEFAULTS, key) for key in config.unset}
    if env.trained_policies and not (env.takes_turns or config.multi_agent.league.enabled):
        is_open_ended = may_outrun_budget and config.stop.timesteps_total == "auto"
        is_open_ended &= config.stop.updates is None or "stop.updates" in config.chosen
        steps = None if is_open_ended else Budget.of(config.stop).timesteps
        first, *others = (
            _suited(own.get(spec.name, shared), spec, env.horizon, steps)
            for spec in env.trained_policies
        )
        # The keys are the whole run's, so a value has to suit every policy.
        agreed = {k: x for k, x in first.items() if all((k, x) in o.items() for o in others)}
        values |= {key: value for key, value in agreed.items() if _is_read(key, shared)}
    if any(_reads_byte_codes(own.get(x.name, shared).config, x.env) for x in env.trained_policies):
        values["env.normalize_obs"] = "floats"  # in games too, or they would be divided by 255
    if env.policies[0].env.is_float64:
        values["env.normalize_obs"] = _normalization(config, env.policies[0].env)
    return with_chosen(config, values)


def _suited(
    setup: PolicySetup, policy: PolicySpec, horizon: int | None, steps: int | None
) -> dict[str, Any]:
    """Return the values that suit one policy."""
    env = replace(policy.env, horizon=horizon)
    values = _for_any_algorithm(setup, env)
    if not _has_pixels(setup.config, env):
        values |= (_with_replay if setup.algorithm.replay else _on_policy)(setup, env, steps)
        values |= _for_a_team(setup, env, steps) if policy.agents else {}
    if setup.config.model.memory == "hybrid" and not (setup.algorithm.replay or policy.agents):
        values |= _with_the_hybrid_memory(setup, env)
    return values | _with_logs(setup, env, steps)


def _normalization(config: Config, env: EnvInfo) -> Normalization:
    """To a built-in encoder any number is a size. The user's may read ids, flags or masks."""
    parts = *env.observations.parts, *env.observations.item_parts
    has_codes = not all(part.holds_floats for part in parts)
    return "floats" if has_codes and config.model.custom_model is not None else True


def _reads_byte_codes(config: Config, env: EnvInfo) -> bool:
    has_codes = any(part.spans_a_byte and not part.has_pixels for part in env.observations.parts)
    return has_codes and config.model.custom_model is not None


def _has_pixels(config: Config, env: EnvInfo) -> bool:
    return has_images(config.model, env) and any(x.has_pixels for x in env.observations.parts)


def _is_a_puzzle(config: Config, env: EnvInfo) -> bool:
    """Repeating an action builds speed under physics, and leads nowhere on a grid or in a set."""
    return has_images(config.model, env) or bool(env.observations.collections)


def _is_read(key: str, setup: PolicySetup) -> bool:
    name = key.removeprefix("algorithm.")
    return name == key or setup.algorithm.reads(name)


def _for_any_algorithm(setup: PolicySetup, env: EnvInfo) -> dict[str, Any]:
    config = setup.config
    return {
        "env.normalize_obs": not _has_pixels(config, env) and _normalization(config, env),
        "env.center_reward": config.env.normalize_reward,
    }


def _on_policy(setup: PolicySetup, env: EnvInfo, steps: int | None) -> dict[str, Any]:
    model, values = setup.config.model, dict[str, Any]()
    values["optimizer.schedule"] = _schedule(setup, steps)
    if setup.algorithm.policy != "actor_critic":
        return values
    has_many_actions = env.actions.continuous >= _MANY_ACTIONS
    has_own_noise = setup.whole_model or model.use_sde or has_custom_distribution(model, env)
    if env.actions.continuous and not has_own_noise:
        values["model.log_std_init"] = -1.0 if has_many_actions else -0.5
    if (env.horizon or 0) >= _LONG_HORIZON:
        values["algorithm.gamma"] = 0.995
        values |= {} if has_many_actions else {"algorithm.gae_lambda": 0.98}
    if not (has_own_noise or _is_a_puzzle(setup.config, env)):
        values |= _lasting_noise(setup, 16, _steps_exploring(setup, steps))
    return values


def _with_the_hybrid_memory(setup: PolicySetup, env: EnvInfo) -> dict[str, Any]:
    """Choose keys with which one step among hundreds is found soon, and at little cost."""
    config, model = setup.config, setup.config.model
    if setup.algorithm.policy != "actor_critic":
        return {}
    values: dict[str, Any] = {"algorithm.gae_lambda": 0.8, "algorithm.num_sgd_iter": 3}
    if not _has_pixels(config, env) and config.optimizer.name == "adam":
        values["optimizer.lr"] = 1e-3
    wants_own_critic = model.vf_share_memory or config.optimizer.critic_lr
    sees_the_same = model.policy_inputs == model.value_inputs
    return values | {"model.vf_share_layers": sees_the_same and not wants_own_critic}


def _with_replay(setup: PolicySetup, env: EnvInfo, steps: int | None) -> dict[str, Any]:
    config, exploring = setup.config, _steps_exploring(setup, steps)
    values: dict[str, Any] = {"optimizer.lr": 1e-3} if config.optimizer.name == "adam" else {}
    layers: dict[str, Any] = {"model.fcnet_hiddens": [128, 128], "model.fcnet_activation": "relu"}
    if setup.algorithm.policy != "q":
        layers["model.layer_norm"] = True
    values |= layers if config.model.custom_model is None else {}
    if setup.algorithm.policy == "q":
        return values | {
            "optimizer.schedule": _schedule(setup, steps),
            "optimizer.grad_clip": 10.0,
            "algorithm.epsilon": [[0, 1.0], [exploring, 0.05]],
            "algorithm.n_step": 1 if config.algorithm.hindsight else 3,
            **({} if _is_a_puzzle(config, env) else _lasting_noise(setup, 16, exploring)),
        }
    return values | {
        "optimizer.grad_clip": None,
        "algorithm.initial_alpha": 0.1,
        "algorithm.action_noise": [[0, 1.0], [exploring, 0.1]],
        **({} if config.model.use_sde else _lasting_noise(setup, 32, exploring)),
    }


def _for_a_team(setup: PolicySetup, env: EnvInfo, steps: int | None) -> dict[str, Any]:
    """Return what differs from one agent's values."""
    config, values = setup.config, dict[str, Any]()
    # The other agents' choices add noise to every later reward, so look ahead no more than needed.
    if env.horizon and env.horizon < _SHORT_HORIZON:
        values["algorithm.gamma"] = round(max(0.9, 1 - 2.5 / env.horizon), 3)
    if env.actions.continuous:
        return values
    if setup.algorithm.replay:
        if setup.algorithm.policy == "q" and not _is_a_puzzle(config, env):
            values |= _lasting_noise(setup, 4, _steps_exploring(setup, steps))
        return values
    values["sampler.noise_steps"] = 1
    values |= {"optimizer.lr": 1e-3} if config.optimizer.name == "adam" else {}
    values |= {"model.fcnet_activation": "relu"} if config.model.custom_model is None else {}
    return values


def _with_logs(setup: PolicySetup, env: EnvInfo, steps: int | None) -> dict[str, Any]:
    """Choose keys for a run with logs. A policy that logs have trained should not act at random."""
    config, values = setup.config, dict[str, Any]()
    if config.data.record:
        values["sampler.noise_steps"] = 1
    if setup.algorithm.offline or (config.data.path and config.init_from):
        values |= {
            "sampler.noise_steps": 1,
            "algorithm.epsilon": 0.05,
            "algorithm.action_noise": 0.1,
        }
    if setup.algorithm.offline:
        values |= {"algorithm.n_step": 1, "env.center_reward": False, "model.log_std_init": -0.5}
        values["optimizer.schedule"] = _schedule(setup, steps)
        # TD3+BC values its policy with added noise, under which it fails sooner. At 0.99 a failure
        # after 100 steps costs so little that the policy brings it on for the sake of early reward.
        if setup.algorithm.policy == "deterministic" and (env.horizon or math.inf) >= _LONG_HORIZON:
            values["algorithm.gamma"] = 0.995
    return values


def _schedule(setup: PolicySetup, steps: int | None) -> str:
    return "linear" if steps or Budget.of(setup.config.stop).is_timed else "constant"


def _steps_exploring(setup: PolicySetup, steps: int | None) -> int:
    per_iteration = value_of(setup.config, setup.iteration_key)
    budget = min(steps or math.inf, (setup.config.stop.iterations or math.inf) * per_iteration)
    most = _MOST_WITH_REPLAY if setup.algorithm.replay else _MOST_STEPS_EXPLORING
    return math.ceil(min(most, _SHARE_EXPLORING * budget))


def _lasting_noise(setup: PolicySetup, at_first: int, until: int) -> dict[str, Any]:
    """Choose lasting noise, unless a memory could read it or a tensor env draws its own."""
    config = setup.config
    if config.model.has_memory or config.env.vectorize == "tensor":
        return {}
    return {"sampler.noise_steps": [[0, at_first], [until, 1]]}
