"""`command=export`: a saved policy as an ONNX file."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rlkit.config.schema import Config
from rlkit.envs.info import EnvInfo
from rlkit.envs.nested import at
from rlkit.envs.observations import MASK_KEY
from rlkit.errors import ConfigError, TrainingError
from rlkit.importing import import_module
from rlkit.loading import open_saved
from rlkit.models.policy import Policy
from rlkit.models.portable import PortableStep
from rlkit.runtime.atomic import unused_path, write_atomically
from rlkit.runtime.run_dir import RunDir

_CHECKED_STEPS, _TOLERANCE = 64, 1e-3


def export(asked: Config, named: Sequence[str], files: RunDir) -> None:
    if asked.checkpoint is None:
        raise ConfigError("command=export needs checkpoint=RUN_DIR, or a checkpoint file.")
    import_module("onnxscript", "command=export")
    runtime = import_module("onnxruntime", "command=export")
    path = unused_path(asked.out or files.path / "policy.onnx")
    saved = open_saved(asked.checkpoint)
    config = saved.config_with(asked, named, ["model.custom_model"])
    name = saved.choose(asked.policy)
    agent, env = saved.agent(name, replace(config, fast_path=False)), saved.env(name)
    step = PortableStep(agent, env)

    model = _to_onnx(step)
    gap = _largest_gap(runtime.InferenceSession(model), step, Policy(agent, env), env)
    if not gap <= _TOLERANCE:
        raise TrainingError(
            f"onnxruntime differs from the policy by {gap:.2g}, so nothing was written. Does the "
            "model branch on its inputs in Python, or draw random numbers?"
        )
    write_atomically(path, model)
    for name, (shape, dtype) in step.inputs.items():
        print(f"input   {name}: {np.dtype(dtype)} [{', '.join(['rows', *map(str, shape)])}]")
    print(f"outputs {', '.join(step.outputs)}")
    print(
        f"Over {_CHECKED_STEPS} steps, onnxruntime is within {gap:.1g} of the policy.\nONNX: {path}"
    )


def _to_onnx(step: PortableStep) -> bytes:
    example = tuple(torch.from_numpy(np.ones((2, *s), dtype)) for s, dtype in step.inputs.values())
    rows = torch.export.Dim("rows")
    for talkative in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(talkative).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's notes on torch's own internals
        program = torch.onnx.export(
            step,
            example,
            input_names=list(step.inputs),
            output_names=step.outputs,
            dynamic_shapes=(tuple({0: rows} for _ in example),),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()


def _largest_gap(session: Any, step: PortableStep, policy: Policy, env: EnvInfo) -> float:
    """Play one made-up episode through both, and compare values and continuous actions.

    Discrete actions must agree outright, but for a rare tie.
    """
    rng, codec, gaps, disagreements = np.random.default_rng(0), env.observations, [], 0
    env.observation_space.seed(0)
    state = np.zeros((1, *step.inputs.get("state", [()])[0]), np.float32)
    for _ in range(_CHECKED_STEPS):
        observation, reward, mask = (
            env.observation_space.sample(),
            rng.normal(),
            np.ones(codec.mask_size),
        )
        if codec.has_mask_key:
            observation[MASK_KEY] = mask
        values = [at(observation, path) for path, _ in codec.leaves]
        given = dict(zip(step.inputs, values, strict=False))
        given |= {MASK_KEY: mask, "previous_reward": reward, "state": state[0]}
        feed = {
            name: np.asarray(given[name], dtype)[None] for name, (_, dtype) in step.inputs.items()
        }
        outputs = dict(zip(step.outputs, session.run(None, feed), strict=True))
        state = outputs.get("next_state", state)

        pairs = []
        if "value" in outputs:
            pairs.append(
                (outputs["value"][0], np.asarray(policy.value(observation, reward=reward)))
            )
        action = policy.act(observation, reward=reward, action_mask=mask)
        pairs += [
            (outputs[name][0], np.asarray(at(action, path)))
            for name, (path, _) in zip(step.outputs, env.actions.leaves, strict=False)
        ]
        for theirs, ours in pairs:
            if ours.dtype.kind == "f":
                gaps.append(np.max(np.abs(theirs - ours) / (1 + np.abs(ours))))
            else:
                disagreements += not np.array_equal(theirs, ours)
    return float(np.max([*gaps, disagreements > 1]))
