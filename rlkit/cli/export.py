"""`command=export`: a saved policy as an ONNX file, or as C."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.atomic import unused_path, write_atomically
from rlkit.checkpoints.storable import from_storable
from rlkit.config.schema import Config
from rlkit.config.trust import MODEL_CODE
from rlkit.envs.info import EnvInfo
from rlkit.envs.spaces.nested import leaf_name
from rlkit.errors import ConfigError, TrainingError
from rlkit.importing import import_module
from rlkit.inference.c_interface import Interface, prefix_for
from rlkit.inference.c_source import CSource
from rlkit.inference.loading import open_asked
from rlkit.inference.onnx import largest_gap, to_onnx
from rlkit.inference.policy import Policy
from rlkit.inference.portable import PortableStep
from rlkit.inference.portable_trial import CHECKED_STEPS, TOLERANCE, made_up_episode
from rlkit.inference.standalone import Standalone, require_fixed_sizes
from rlkit.learning.normalizers import ObservationMoments
from rlkit.learning.unvaried import unvaried_features
from rlkit.messages import logger
from rlkit.models.feature_names import FeatureNames
from rlkit.planning.logs import COLUMN_ORDER, observed_columns
from rlkit.plugins.commands import Invocation
from rlkit.tracking.run_dir import RunDir


def export(invocation: Invocation) -> None:
    asked, named, files = invocation.config, invocation.keys, RunDir(invocation.directory)
    out = Path(asked.out or files.path / "policy.onnx")
    if out.suffix.lower() not in (".onnx", ".c"):
        raise ConfigError(
            f"out={out}: command=export writes ONNX or C. Give the file the suffix .onnx or .c."
        )
    if is_c := out.suffix.lower() == ".c":
        prefix = prefix_for(out)
        if (header := out.with_suffix(".h")).exists() and not out.exists():
            raise ConfigError(
                f"out={out}: its header {header} exists already. Remove it, or choose another name."
            )
    else:
        import_module("onnxscript", "command=export")
        import_module("onnxruntime", "command=export")
    saved, path = open_asked(asked), unused_path(out)
    config = saved.config_with(asked, named, MODEL_CODE)
    name = saved.choose(asked.policy)
    network, env = saved.network(name, config), saved.env(name)
    # An exported policy takes no text, so categories with names go by their indices.
    labels: Any = {key: own for key, own in env.options.labels.items() if isinstance(own[0], str)}
    numbers = {key: own for key, own in env.options.labels.items() if key not in labels}
    env = replace(env, options=replace(env.options, labels=numbers))
    step = PortableStep(network, env, samples=not asked.evaluation.deterministic)

    if is_c:
        require_fixed_sizes(step)
        policy = Standalone(step, made_up_episode(step, Policy(network, env), env))
        _write_c(path, policy, Interface(policy, prefix, _columns(config, env), labels))
    else:
        _write_onnx(path, step, env, labels)
    if "noise" in step.inputs:
        print(f"Draw new noise for each step: {step.noise_in_words()}.")
    if statistics := saved.policies[name].get("obs_moments"):
        moments = ObservationMoments(network.filter)
        moments.load_state_dict(from_storable(statistics))
        for said in unvaried_features(moments, observed_columns(config)):
            logger.info(said)


def _write_onnx(path: Path, step: PortableStep, env: EnvInfo, labels: dict[str, list[str]]) -> None:
    model = to_onnx(step)
    session = import_module("onnxruntime", "command=export").InferenceSession(model)
    gap = largest_gap(session, step, Policy(step.network, env), env)
    if not gap <= TOLERANCE:
        raise TrainingError(
            f"onnxruntime differs from the policy by {gap:.2g}, so nothing was written. Does the "
            "model branch on its inputs in Python, or draw random numbers?"
        )
    write_atomically(path, model)
    for name, (shape, dtype) in step.inputs.items():
        print(f"input   {name}: {np.dtype(dtype)} [{', '.join(['rows', *map(str, shape)])}]")
    for name, categories in labels.items():
        print(f"labels  {name}: {', '.join(f'{i} is {x}' for i, x in enumerate(categories))}")
    print(f"outputs {', '.join(step.outputs)}")
    print(
        f"Over {CHECKED_STEPS} steps, onnxruntime is within {gap:.1g} of the policy.\nONNX: {path}"
    )


def _write_c(path: Path, policy: Standalone, interface: Interface) -> None:
    header = path.with_suffix(".h")
    text = CSource(policy, interface, header.name)
    write_atomically(path, text.source.encode())
    write_atomically(header, text.header.encode())
    for kind, fields in ("input ", interface.inputs), ("output", interface.outputs):
        for field in fields:
            print(f"{kind}  {field.declaration}")
    for table in interface.tables:
        print(f"text    {table.declaration};")
    acting, critic = text.weight_bytes
    more = f", and {critic:,} more if {interface.prefix}_value is used" if critic else ""
    print(f"weights {acting:,} bytes{more}\nmemory  {text.memory_bytes:,} bytes")
    print(f"Over {CHECKED_STEPS} steps, its program is within {policy.gap:.1g} of the policy.")
    print(f"To test a build, call {interface.prefix}_self_test, or define {interface.macro}_MAIN.")
    print(f"C: {path} and {header.name}")


def _columns(config: Config, env: EnvInfo) -> dict[str, list[str]]:
    """Return the logs' names for the elements of each input or output that is an array."""
    known = FeatureNames(env.observations, observed_columns(config)).columns
    names = {
        leaf_name("obs", path): known[part]
        for path, part in env.observations.leaves
        if part in known and part.space.shape
    }
    actions = config.chosen.get(COLUMN_ORDER, {}).get("action", [])
    if (shape := env.action_space.shape) and math.prod(shape) == len(actions):
        names["action"] = actions
    return names
