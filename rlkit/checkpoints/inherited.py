"""The settings that a run takes from the checkpoints whose weights it loads."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rlkit.checkpoints.run_config import run_config
from rlkit.config.keys import DEFAULTS, KEYS, value_of
from rlkit.config.parse import with_chosen, with_settled
from rlkit.config.policies import LONE_KEYS, policy_config
from rlkit.config.saved import CONFIG_FILE, parse_saved
from rlkit.config.schema import Config
from rlkit.config.trust import MODEL_CODE, refuse_unvouched, risky_settings, unvouched
from rlkit.planning.logs import (
    COLUMN_ORDER,
    TEXT_LABELS,
    is_of_first_reader,
    logs_path,
    observed_columns,
)

_ALGORITHM_WITH = {
    "actor_critic": "ppo",
    "q": "dqn",
    "squashed": "sac",
    "categorical": "sac",
    "deterministic": "td3",
}
"""A frozen policy needs no more of its algorithm than the heads."""


_OF_THE_WEIGHTS = "model.", "env.", "algorithm.gamma"


def with_inherited_settings(config: Config) -> Config:
    """Copy the starting checkpoints' settings into the config, for a later resume."""
    if config.resume:
        return config
    policies = dict(config.multi_agent.policies)
    for name, own in policies.items():
        if own["checkpoint"] and Path(own["checkpoint"]).exists():
            policies[name] = _as_trained(config, name, own)
    return _as_started_from(
        replace(config, multi_agent=replace(config.multi_agent, policies=policies))
    )


def _as_started_from(config: Config) -> Config:
    """Keys that are left at `auto` must not make another network than the one in `init_from`."""
    if not (config.init_from and (path := Path(config.init_from)).exists()):
        return config
    then = DEFAULTS
    if (path / CONFIG_FILE).is_file():
        then = run_config(path)
    elif path.suffix.lower() != ".zip":
        from rlkit.checkpoints.manager import open_checkpoint  # which imports torch

        then = parse_saved(open_checkpoint(path, "init_from")[0]["config"])
    keys = (key for key in config.unset if key.startswith(_OF_THE_WEIGHTS))
    config = with_chosen(config, {key: value_of(then, key) for key in keys})
    config = _with_its_logs(config, then) if then.data.path else config
    if config.data.path is None and (names := observed_columns(then)):  # its policy goes by them
        order = then.chosen.get(COLUMN_ORDER, {}) | {"obs": names}
        config = replace(config, chosen=config.chosen | {COLUMN_ORDER: order})
    return config


def _with_its_logs(config: Config, then: Config) -> Config:
    """Go on with the actions that a policy learned from logs, and if asked with those logs."""
    keys = ["env.action_space"]
    wants_logs = config.algorithm.name == then.algorithm.name or config.data.share != "auto"
    if config.data.path == then.data.path or (wants_logs and config.data.path is None):
        own = "data.share", "data.record"
        keys += [key for key in KEYS if key.startswith("data.") and key not in own]
    values = {key: value_of(then, key) for key in keys}
    if "data.path" in values and Path(values["data.path"]).absolute() != Path(logs_path(then)):
        values["data.path"] = logs_path(then)
    # The weights are in the order of these columns and categories.
    notes = {note: then.chosen[note] for note in (COLUMN_ORDER, TEXT_LABELS) if note in then.chosen}
    notes |= {TEXT_LABELS: True} if is_of_first_reader(then) else {}
    config = replace(config, chosen=config.chosen | notes)
    return with_settled(config, {k: x for k, x in values.items() if x != value_of(DEFAULTS, k)})


def _as_trained(config: Config, name: str, own: dict[str, Any]) -> dict[str, Any]:
    """A frozen policy takes its checkpoint's network, and another the keys of it left at `auto`."""
    from rlkit.checkpoints.format import counterpart  # these import torch
    from rlkit.checkpoints.manager import open_checkpoint

    key = f"multi_agent.policies.{name}.checkpoint"
    content, run_dir = open_checkpoint(Path(own["checkpoint"]), key)
    saved = counterpart(content, name, own["agents"], key)
    then = policy_config(run_config(run_dir) if run_dir else parse_saved(content["config"]), saved)
    changed = {k: value_of(then, k) for k in config.unset}
    if own["frozen"]:
        changed |= {k: x for k in KEYS if (x := value_of(then, k)) != value_of(config, k)}
        adopted = [
            code for code in MODEL_CODE if code.removeprefix("model.") not in own.get("model", {})
        ]
        risky = unvouched(risky_settings(then, adopted), config, run_dir)
        refuse_unvouched(risky, f"{key}={own['checkpoint']}")
    model = {k.removeprefix("model."): x for k, x in changed.items() if k.startswith("model.")}
    kind, algorithm = content["policies"][saved]["policy_kind"], dict[str, Any]()
    if own["frozen"] and kind not in _ALGORITHM_WITH:  # a plugin's, which may read its own keys
        algorithm = {"name": then.algorithm.name, **then.algorithm.declared}
        risky = unvouched(risky_settings(then, ["algorithm.name"]), config, run_dir)
        refuse_unvouched(risky, f"{key}={own['checkpoint']}")
    elif "algorithm.name" in changed:
        algorithm["name"] = _ALGORITHM_WITH[kind]
    if kind == "q" and (algorithm or "algorithm.dueling" in changed):
        algorithm["dueling"] = then.algorithm.dueling
    sections = {"model": model, "algorithm": algorithm}
    lone = {short: changed[k] for short, k in LONE_KEYS.items() if k in changed}
    return lone | own | {s: keys | own.get(s, {}) for s, keys in sections.items() if keys}
