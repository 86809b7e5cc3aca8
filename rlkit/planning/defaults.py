"""Chooses the keys that were left at `auto`, from the spaces, the horizon and the budget.

docs/defaults.md gives the reason for each rule, and what it was tried on.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rlkit.config.keys import DEFAULTS, value_of
from rlkit.config.parse import with_chosen
from rlkit.config.schema import Config, Normalization
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.envs.spaces.parts import LARGE_FILTERS, LARGE_IMAGE
from rlkit.migrations import CHOOSES_BATCHES
from rlkit.planning.budget import DEFAULT_TIMESTEPS, Budget
from rlkit.planning.model import PolicySetup, has_convolutions, has_custom_distribution, has_images

_LONG_HORIZON, _MANY_ACTIONS = 1000, 7
_MOST_STEPS_EXPLORING, _MOST_WITH_REPLAY = 40_000, 20_000
_SHARE_EXPLORING = 0.4
_SHORT_HORIZON = 250
_BATCH_KEYS = "algorithm.train_batch_size", "algorithm.sgd_minibatch_size", "algorithm.num_sgd_iter"


class _Batches(NamedTuple):
    """How a run without replay samples and learns, if it has at least this budget."""

    budget: int
    copies: int
    size: int
    minibatch_size: int
    epochs: int
    lr: float


_FOR_VECTORS = (
    _Batches(8_000_000, 64, 16_384, 1024, 4, 1e-3),
    _Batches(4_000_000, 32, 8192, 512, 4, 1e-3),
    _Batches(2_000_000, 16, 4096, 256, 5, 1e-3),
)
_FOR_GRIDS = _Batches(2_000_000, 64, 4096, 256, 2, 2e-3), _Batches(100_000, 32, 2048, 256, 3, 2e-3)
_FOR_LARGE_IMAGES = (_Batches(100_000, 8, 2048, 256, 4, 2.5e-4),)
_FOR_TEAMS = (_Batches(200_000, 32, 2048, 256, 2, 1e-3),)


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
    return with_chosen(replace(config, chosen=config.chosen | {CHOOSES_BATCHES: True}), values)


def _suited(
    setup: PolicySetup, policy: PolicySpec, horizon: int | None, steps: int | None
) -> dict[str, Any]:
    """Return the values that suit one policy."""
    config, env = setup.config, replace(policy.env, horizon=horizon)
    values = _for_any_algorithm(setup, env)
    values |= (_with_replay if setup.algorithm.replay else _on_policy)(setup, env, steps)
    values |= _for_a_team(setup, env, steps) if policy.agents else {}
    values |= _for_images(setup, env) if has_images(config.model, env) else {}
    if setup.algorithm.policy == "actor_critic" and not setup.algorithm.replay:
        if config.model.memory == "hybrid" and not policy.agents:
            values |= _with_the_hybrid_memory(config, env)
        if not config.model.has_memory:
            values = _with_batches(values, config, _batches_for(config, policy), steps)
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


def _image_sides(env: EnvInfo) -> list[list[int]]:
    """Return the shorter and the longer side of each image."""
    return [sorted(x.shape)[-2:] for x in env.observations.parts if x.is_image or x.is_a_stack]


def _has_a_large_image(config: Config, env: EnvInfo) -> bool:
    is_large = any(shorter >= LARGE_IMAGE for shorter, _ in _image_sides(env))
    return is_large and has_images(config.model, env)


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
    if (env.horizon or 0) >= _LONG_HORIZON and not _has_pixels(setup.config, env):
        values["algorithm.gamma"] = 0.995
        values |= {} if has_many_actions else {"algorithm.gae_lambda": 0.98}
    # An env of only categories, such as FrozenLake or Taxi, has no physics either.
    has_amounts = any(part.holds_floats for part in env.observations.parts)
    if has_amounts and not (has_own_noise or _is_a_puzzle(setup.config, env)):
        values |= _lasting_noise(setup, 16, _steps_exploring(setup, steps))
    return values


def _batches_for(config: Config, policy: PolicySpec) -> tuple[_Batches, ...]:
    if _has_a_large_image(config, policy.env):
        return _FOR_LARGE_IMAGES
    if has_images(config.model, policy.env):
        return _FOR_GRIDS if has_convolutions(config.model, policy.env) else ()
    return _FOR_TEAMS if policy.agents and not policy.env.actions.continuous else _FOR_VECTORS


def _with_batches(
    values: dict[str, Any], config: Config, choices: tuple[_Batches, ...], steps: int | None
) -> dict[str, Any]:
    """Add many copies and few passes, if the budget is large and the user has shaped no batch."""
    batches = next((each for each in choices if each.budget <= (steps or DEFAULT_TIMESTEPS)), None)
    if batches is None or config.stop.iterations or not {*_BATCH_KEYS} <= {*config.unset}:
        return values
    sizes = batches.size, batches.minibatch_size, batches.epochs
    values = values | dict(zip(_BATCH_KEYS, sizes, strict=True)) | _rate(config, batches.lr)
    # Workers multiply that key, and whole episodes have a rule of their own for it.
    if not config.sampler.asked_workers and config.batch_mode.name != "complete_episodes":
        values["sampler.num_envs_per_worker"] = batches.copies
    if isinstance(noise := values.get("sampler.noise_steps"), list):  # for as many iterations
        growth = batches.size // DEFAULTS.algorithm.train_batch_size
        values["sampler.noise_steps"] = [[growth * step, lasts] for step, lasts in noise]
    return values


def _rate(config: Config, lr: float) -> dict[str, Any]:
    """The rates here were tried with Adam alone."""
    return {"optimizer.lr": lr} if config.optimizer.name == "adam" else {}


def _can_share_layers(config: Config) -> bool:
    model = config.model
    wants_own_critic = model.vf_share_memory or config.optimizer.critic_lr
    sees_more = model.policy_inputs != model.value_inputs or config.multi_agent.critic == "central"
    return not (wants_own_critic or sees_more)


def _for_images(setup: PolicySetup, env: EnvInfo) -> dict[str, Any]:
    config, is_large = setup.config, _has_a_large_image(setup.config, env)
    values = _rate(config, 2.5e-4) if is_large else {}
    is_actor_critic = setup.algorithm.policy == "actor_critic" and not setup.algorithm.replay
    if is_actor_critic and not env.actions.continuous:
        values["algorithm.entropy_coeff"] = 0.01
    if not has_convolutions(config.model, env):
        return values
    values["model.fcnet_activation"] = "relu"
    if is_large:
        values["model.fcnet_hiddens"] = [512]
        values |= _filters_to_the_edges([side for sides in _image_sides(env) for side in sides])
    elif not setup.algorithm.replay:
        values["model.layer_norm"] = True
    return values | {"model.vf_share_layers": is_actor_critic and _can_share_layers(config)}


def _filters_to_the_edges(sides: list[int]) -> dict[str, Any]:
    """Pad the usual convolutions where their last stride would stop short of the last pixels."""
    if min(sides) < LARGE_IMAGE:  # the key is for all of the images
        return {}
    filters: list[tuple[int, ...]] = []
    for channels, kernel, stride in LARGE_FILTERS:
        padding = 0
        while any((side + 2 * padding - kernel) % stride > padding for side in sides):
            padding += 1
        filters.append((channels, kernel, stride, *([padding] if padding else [])))
        sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
    return {} if tuple(filters) == LARGE_FILTERS else {"model.conv_filters": filters}


def _with_the_hybrid_memory(config: Config, env: EnvInfo) -> dict[str, Any]:
    """Choose keys with which one step among hundreds is found soon, and at little cost."""
    values: dict[str, Any] = {"algorithm.gae_lambda": 0.8, "algorithm.num_sgd_iter": 3}
    values |= {} if _has_pixels(config, env) else _rate(config, 1e-3)
    return values | {"model.vf_share_layers": _can_share_layers(config)}


def _with_replay(setup: PolicySetup, env: EnvInfo, steps: int | None) -> dict[str, Any]:
    config, exploring = setup.config, _steps_exploring(setup, steps)
    values = _rate(config, 1e-3)
    layers: dict[str, Any] = {"model.fcnet_hiddens": [128, 128], "model.fcnet_activation": "relu"}
    if setup.algorithm.policy != "q":
        layers["model.layer_norm"] = True
    # Beside a whole model, these keys shape the critics.
    has_critics = setup.whole_model and setup.algorithm.heads.value is None
    values |= layers if config.model.custom_model is None or has_critics else {}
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
    values |= {"sampler.noise_steps": 1, "algorithm.entropy_coeff": 0.01, **_rate(config, 1e-3)}
    layers = {"model.fcnet_hiddens": [128, 128], "model.fcnet_activation": "relu"}
    return values | (layers if config.model.custom_model is None else {})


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
