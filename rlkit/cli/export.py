"""`command=export`: a saved policy as an ONNX file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rlkit.atomic import unused_path, write_atomically
from rlkit.checkpoints.storable import from_storable
from rlkit.config.trust import MODEL_CODE
from rlkit.errors import ConfigError, TrainingError
from rlkit.importing import import_module
from rlkit.inference.loading import open_saved
from rlkit.inference.onnx import CHECKED_STEPS, largest_gap, to_onnx
from rlkit.inference.policy import Policy
from rlkit.inference.portable import PortableStep
from rlkit.learning.normalizers import ObservationMoments
from rlkit.learning.unvaried import unvaried_features
from rlkit.messages import logger
from rlkit.planning.logs import observed_columns
from rlkit.plugins.commands import Invocation
from rlkit.tracking.run_dir import RunDir

_TOLERANCE = 1e-3


def export(invocation: Invocation) -> None:
    asked, named, files = invocation.config, invocation.keys, RunDir(invocation.directory)
    if asked.checkpoint is None:
        raise ConfigError("command=export needs checkpoint=RUN_DIR, or a checkpoint file.")
    if asked.out and Path(asked.out).suffix.lower() != ".onnx":
        raise ConfigError(
            f"out={asked.out}: command=export writes only ONNX. Give the file the suffix .onnx."
        )
    import_module("onnxscript", "command=export")
    runtime = import_module("onnxruntime", "command=export")
    path = unused_path(asked.out or files.path / "policy.onnx")
    saved = open_saved(asked.checkpoint, asked)
    config = saved.config_with(asked, named, MODEL_CODE)
    name = saved.choose(asked.policy)
    network, env = saved.network(name, config), saved.env(name)
    # A graph has no text, so categories with names go by their indices.
    labels = {key: own for key, own in env.options.labels.items() if isinstance(own[0], str)}
    numbers = {key: own for key, own in env.options.labels.items() if key not in labels}
    env = replace(env, options=replace(env.options, labels=numbers))
    step = PortableStep(network, env, samples=not asked.evaluation.deterministic)

    model = to_onnx(step)
    gap = largest_gap(runtime.InferenceSession(model), step, Policy(network, env), env)
    if not gap <= _TOLERANCE:
        raise TrainingError(
            f"onnxruntime differs from the policy by {gap:.2g}, so nothing was written. Does the "
            "model branch on its inputs in Python, or draw random numbers?"
        )
    write_atomically(path, model)
    if statistics := saved.policies[name].get("obs_moments"):
        moments = ObservationMoments(network.filter)
        moments.load_state_dict(from_storable(statistics))
        for said in unvaried_features(moments, observed_columns(config)):
            logger.info(said)
    for name, (shape, dtype) in step.inputs.items():
        print(f"input   {name}: {np.dtype(dtype)} [{', '.join(['rows', *map(str, shape)])}]")
    for name, categories in labels.items():
        print(f"labels  {name}: {', '.join(f'{i} is {x}' for i, x in enumerate(categories))}")
    print(f"outputs {', '.join(step.outputs)}")
    print(
        f"Over {CHECKED_STEPS} steps, onnxruntime is within {gap:.1g} of the policy.\nONNX: {path}"
    )
