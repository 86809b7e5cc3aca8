"""Writes all that MLflow is given of a run's trained policies.

The tracking helper starts it with a checkpoint and an empty directory. A process of its own shows
what a policy imports, and keeps torch and the user's code out of the helper.
"""

import os
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import yaml

from rlkit.checkpoints.format import write_checkpoint
from rlkit.checkpoints.storable import from_storable
from rlkit.config.policies import policy_config
from rlkit.config.secrets import message_without_secrets, without_secrets
from rlkit.config.trust import MODEL_CODE
from rlkit.importing import own_modules
from rlkit.inference.loading import Saved, open_saved
from rlkit.planning.logs import observed_columns
from rlkit.plugins.hookspecs import PROJECT
from rlkit.plugins.parts import ModelParts
from rlkit.plugins.registry import BUILT_IN, Registry, module_of_plugin
from rlkit.references import LostObjectError, is_tied_to_its_process
from rlkit.serving.example import example_call
from rlkit.serving.requirements import Requirements
from rlkit.tracking.run_dir import RunDir, write_json, write_yaml
from rlkit.tracking.tracker import MODULE_PATH

_OF_THE_DATA = "buffer", "seen", "callbacks", "recording", "calls"
"""The entries of a checkpoint, or of a policy in it, that can hold what the run has observed."""


def write_bundle(checkpoint: Path, directory: Path) -> None:
    """Write a run directory for each policy, the code that they need, and `bundle.json`."""
    saved, needs, policies = open_saved(checkpoint), Requirements(), {}
    run = RunDir(checkpoint.parents[1])
    config = without_secrets(yaml.safe_load(run.config.read_bytes()))
    trained = [name for name, policy in saved.policies.items() if not policy["frozen"]]
    for index, name in enumerate(trained):
        own = dict(config)
        try:
            own["plugins"] = list(dict.fromkeys(_follow_imports(saved, name, needs)))
        except LostObjectError as error:
            needs.problems.append(f"{error.args[0]} is in no module. Move it into one.")
        except Exception as error:  # it may yet load where its code is
            needs.problems.append(message_without_secrets(f"It could not be loaded: {error}"))
        files = RunDir(directory / str(index) / "run")
        files.checkpoints.mkdir(parents=True)
        write_yaml(files.config, own)
        write_checkpoint(files.checkpoints / checkpoint.name, _with_only(saved, name))
        means = from_storable(saved.policies[name].get("obs_moments", {})).get("mean")
        call = example_call(saved.env(name), observed_columns(saved.config), means)
        policies[name] = {"path": str(files.path), **call}
    about = {"policies": policies, "requirements": needs.write(directory)}
    write_json(directory / "bundle.json", about | {"problems": [*dict.fromkeys(needs.problems)]})


def _follow_imports(saved: Saved, policy: str, needs: Requirements) -> Iterator[str]:
    """Build the policy's network, add its modules, and yield the local plugins that it needs."""
    config = saved.config_with(saved.asked, (), MODEL_CODE)
    local = [each for each in config.plugins if not is_tied_to_its_process(each)]
    registry, before = Registry(local), own_modules()
    saved.network(policy, config)
    modules = [name for name in own_modules() if name not in before]
    installed = {point.name: point.module for point in entry_points(group=PROJECT)}
    model, heads = policy_config(config, policy).model, saved.policies[policy]["policy_kind"]
    for part in ModelParts.find(model, heads, saved.env(policy), registry):
        if part is not None and part.plugin != BUILT_IN:
            target = getattr(part.target, "make", part.target)  # of a spec
            target = target if isinstance(target, str) else target.__module__
            plugin = module_of_plugin(part.plugin)
            modules += [target, plugin if part.plugin in local else installed.get(plugin, plugin)]
            if part.plugin in local:
                yield plugin
    for name in modules:
        needs.add_module(name.partition(":")[0])


def _with_only(saved: Saved, policy: str) -> dict[str, Any]:
    """Return the checkpoint without other policies, and without any observation of the run's."""
    run, own = (
        {name: x for name, x in entries.items() if name not in _OF_THE_DATA}
        for entries in (saved.content, saved.policies[policy])
    )
    return run | {"policies": {policy: own}}


if __name__ == "__main__":
    sys.path += filter(None, os.environ.get(MODULE_PATH, "").split(os.pathsep))
    write_bundle(*map(Path, sys.argv[1:]))
