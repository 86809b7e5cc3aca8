"""Brings what earlier releases stored up to date, so that other code sees only today's form.

An entry that a checkpoint gains, or a config key whose default changes what a run does, gets its
earlier value here. `checkpoints.format.FORMAT` is raised only where an earlier release would
misread a file, so checkpoints of one format can differ in their entries.

Logs are the user's files, and cannot be brought up to date. A run that began with their first
reader resumes with that reader's rules: see `planning.logs.is_of_first_reader`.
"""

from collections.abc import Mapping
from typing import Any

BEFORE_THEY_EXISTED = dict.fromkeys(
    ("env.detect_masks", "model.convolve_stacks", "auto_defaults"), False
)
"""The values that do what a run did which was saved without these config keys."""

CHOOSES_BATCHES = "defaults.batches"
"""A note among what was chosen for a run, which says that the keys below could be chosen too."""
_NOT_YET_CHOSEN = {
    "model.conv_filters": "auto",
    "algorithm.entropy_coeff": 0.0,
    "algorithm.train_batch_size": 2048,
    "algorithm.sgd_minibatch_size": "auto",
    "sampler.num_envs_per_worker": "auto",
}

ARRAY = "__ndarray__"
"""A checkpoint holds a NumPy array as a dict, with a tensor under this key."""

_OF_A_RUN: dict[str, Any] = {
    "episodes": {},
    "kept": {},
    "last_row": None,
    "calls": (),
    "unsaved_calls": {},
    "noise": (),
    "iteration": ({}, {}),
    "iteration_s": 0.0,
    "best": {"by": "episode/return_mean", "mode": "max", "stale": 0},
}
_OF_THE_BEST = {"lapses": 0, "lengths": {"best": 0.0, "before": 0.0, "ever": 0.0}}
_OF_A_POLICY: dict[str, Any] = {"agents": (), "frozen": False, "network_roles": {}, "seen": {}}
_OF_A_REPLAY_LEARNER: dict[str, Any] = {"iteration": (0, 0, 0, {})}
_OF_AN_ENV = {
    "state_size": 0,
    "info_keys": (),
    "flat_boards": False,
    "is_float64": False,
    "options": {},
}
_OF_MOMENTS = {"least_variance": 1e-8}
_OF_RETURN_MOMENTS = {"largest": 0.0, "is_off": False, "baseline": 0.0, "first_rewards": None}


def migrated_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a saved config, by dotted keys, as it would have been saved today."""
    values = {**BEFORE_THEY_EXISTED, **values}
    chosen = values.get("chosen") or {}
    if values["auto_defaults"] and CHOOSES_BATCHES not in chosen:
        # Or the same command would seem to ask for another run, and a sweep could not be finished.
        plain = {key: x for key, x in _NOT_YET_CHOSEN.items() if values.get(key) == x}
        values["chosen"] = plain | chosen
    return values


def migrated_checkpoint(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint with every entry that is read today, and with the header that it had."""
    if content["format"] < 3:
        content = _with_policies(content)
    run: dict[str, Any] = {**_OF_A_RUN, **content}
    policies = {name: _migrated_policy(policy) for name, policy in run["policies"].items()}
    return run | {"best": _OF_THE_BEST | run["best"], "policies": policies}


def _with_policies(old: Mapping[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 have a lone agent's entries at the top level, and one kind of policy."""
    of_the_run = "format", "rlkit_version", "config", "progress", "episodes", "best_return"
    sole = {name: old[name] for name in old if name == "episodes" or name not in of_the_run}
    policies = {}
    for name, policy in old.get("policies", {"default": sole}).items():
        policies[name] = {"policy_kind": old.get("policy_kind", "actor_critic")} | policy
        if "optimizer" in policy:
            policies[name]["updates"] = policy["optimizer"]["steps"]
    return {name: old[name] for name in of_the_run if name in old} | {"policies": policies}


def _migrated_policy(old: dict[str, Any]) -> dict[str, Any]:
    policy = _OF_A_POLICY | old | {"env": _OF_AN_ENV | old["env"]}
    if "cadence" in policy:
        policy = _OF_A_REPLAY_LEARNER | policy
    if "return_moments" in policy:
        policy["return_moments"] = _OF_MOMENTS | _OF_RETURN_MOMENTS | policy["return_moments"]
    if moments := policy.get("obs_moments"):
        items = [_migrated_features(each) for each in moments.get("items", ())]
        policy["obs_moments"] = _migrated_features(moments) | {"items": items}
    return policy


def _migrated_features(moments: dict[str, Any]) -> dict[str, Any]:
    """Zeros were not counted, so no feature is taken for a rare one."""
    mean = moments["mean"][ARRAY]
    return _OF_MOMENTS | {"nonzero": {ARRAY: mean.new_full(mean.shape, moments["count"])}} | moments
