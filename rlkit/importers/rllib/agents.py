"""RLlib's `multiagent` section."""

import re
from collections.abc import Callable
from typing import Any

from rlkit.config.rules import POLICY_SECTIONS
from rlkit.errors import ConfigError
from rlkit.importers.experiment import Experiment

_KEYS = "policies", "policy_mapping_fn", "policies_to_train", "count_steps_by"


def take_agents(
    theirs: dict[str, Any], result: Experiment, translate: Callable[[dict[str, Any]], Experiment]
) -> None:
    """`translate` takes the settings that one policy overrides."""
    section = theirs.pop("multiagent", {})
    if not isinstance(section, dict):
        raise ConfigError("multiagent should hold keys and values.")
    # Newer versions have these at the top.
    section |= {key: theirs.pop(key) for key in _KEYS if key in theirs}
    policies, _, trained, counted = (section.pop(key, None) for key in _KEYS)
    theirs |= {f"multiagent.{key}": value for key, value in section.items() if value is not None}
    if isinstance(policies, list):
        policies = dict.fromkeys(map(str, policies))
    if not isinstance(policies, dict | None):
        result.left_out["policies"] = "it is Python, which is never evaluated"
        result.lost += ["policies"] if re.search(r"'(?!default_policy)\w+':", str(policies)) else []
    if not isinstance(policies, dict) or policies.keys() <= {"default_policy"}:
        return
    result.set("count_steps_by", "count_steps_by", counted or "env_steps")
    result.notes.append("Several agents need a PettingZoo env: see docs/agents.md.")
    is_alone, ours = len(policies) == 1, {}
    for name, spec in policies.items():
        own: dict[str, Any] = {"agents": "*" if is_alone else str(name)}
        ours[re.sub(r"\W", "_", str(name))] = own
        changes = spec[3] if isinstance(spec, list) and len(spec) == 4 else spec
        changes = changes.get("config", changes) if isinstance(changes, dict) else None
        if isinstance(trained, list) and name not in trained:
            own["frozen"] = True
        if changes and isinstance(changes, dict):
            _take_own(own, translate(changes), f"policies.{name}.", result)
    result.set("multi_agent.policies", "policies", ours)
    if not is_alone:
        result.notes.append(
            "policy_mapping_fn is Python, so each policy is given the agent of its own name. "
            "Correct multi_agent.policies.NAME.agents."
        )


def _take_own(policy: dict[str, Any], own: Experiment, prefix: str, result: Experiment) -> None:
    result.left_out |= {prefix + key: why for key, why in own.left_out.items()}
    result.lost += [prefix + key for key in own.lost]
    for key, (value, *_) in own.values.items():
        section, _, name = key.partition(".")
        if section in POLICY_SECTIONS:
            policy.setdefault(section, {})[name] = value
        else:
            result.lose(prefix + key, "all policies share it")
