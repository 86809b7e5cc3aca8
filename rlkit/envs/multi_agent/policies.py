"""Which policy plays which of a PettingZoo env's agents."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from rlkit.config.schema import MultiAgentConfig
from rlkit.envs.info import EnvInfo, PolicySpec
from rlkit.envs.spaces.observations import MASK_KEY
from rlkit.errors import ConfigError

_KEY = "multi_agent.policies"


def assign_policies(
    env: Any, config: MultiAgentConfig, state_needed_by: str | None, info_keys: tuple[str, ...]
) -> tuple[PolicySpec, ...]:
    _, infos = env.reset(seed=0)  # only a running env shows its state and its masks
    state_size = _state_size(env, state_needed_by) if state_needed_by else 0
    has_masks = any(MASK_KEY in infos.get(agent, ()) for agent in env.agents)
    met = {
        agent: EnvInfo(
            env.observation_space(agent),
            env.action_space(agent),
            has_mask_method=has_masks,
            state_size=state_size,
            info_keys=info_keys,
        )
        for agent in env.possible_agents
    }
    policies = {name: _named_policy(name, policy, met) for name, policy in config.policies.items()}
    for agent in met:
        if len(owners := [name for name, spec in policies.items() if agent in spec.agents]) > 1:
            raise ConfigError(f"{_KEY}: {agent} is in {' and '.join(owners)}. Choose one.")
    others = [agent for agent in met if all(agent not in spec.agents for spec in policies.values())]
    while others:
        first, alone = others[0], config.sharing == "separate"
        agents = [agent for agent in others[: 1 if alone else None] if met[agent] == met[first]]
        name = _free_name(agents, taken=policies)
        policies[name] = PolicySpec(name, tuple(agents), met[first])
        others = [agent for agent in others if agent not in agents]
    if all(spec.frozen for spec in policies.values()):
        raise ConfigError(f"{_KEY}: every policy is frozen, so nothing would train. Thaw one.")
    return tuple(policies.values())


def _named_policy(name: str, policy: dict[str, Any], met: dict[Any, EnvInfo]) -> PolicySpec:
    agents: set[Any] = set()
    for pattern in policy["agents"] or [""]:
        matching = {a for a in met if str(a) == pattern or fnmatchcase(str(a), pattern)}
        if not matching:
            raise ConfigError(
                f"{_KEY}.{name}.agents: '{pattern}' matches none of {', '.join(map(str, met))}."
            )
        agents |= matching
    first, *rest = (agent for agent in met if agent in agents)
    for other in rest:
        if met[other] != met[first]:
            raise ConfigError(
                f"{_KEY}.{name}.agents: {first} and {other} have different spaces, so they cannot "
                "share a model. Give them a policy each."
            )
    spec = PolicySpec(name, (first, *rest), met[first])
    return replace(spec, frozen=policy["frozen"], checkpoint=policy["checkpoint"])


def _free_name(agents: list[Any], taken: dict[str, PolicySpec]) -> str:
    """A lone agent's own name, or what several have before their numbers, fit for a metric."""
    names = [re.sub(r"\W+", "_", str(agent)) for agent in agents]
    stems = {re.sub(r"_?\d+$", "", name) for name in names}
    name = names[0] if len(names) == 1 else (len(stems) == 1 and stems.pop()) or "shared"
    while name in taken:
        name += "_rest"
    return name


def _state_size(env: Any, needed_by: str) -> int:
    try:
        return np.size(env.state())
    except (NotImplementedError, AttributeError):
        raise ConfigError(
            f"{needed_by} needs the global state, and the env has no state() method. Add one."
        ) from None
