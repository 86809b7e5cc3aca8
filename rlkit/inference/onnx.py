"""Exports a policy as ONNX, and checks the result against the policy."""

import logging
import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from rlkit.envs.examples import example_observation
from rlkit.envs.info import EnvInfo
from rlkit.envs.reports import column_of
from rlkit.envs.spaces.labels import to_labels
from rlkit.envs.spaces.nested import at
from rlkit.envs.spaces.observations import ALL_LEGAL, MASK_KEY
from rlkit.errors import TrainingError
from rlkit.inference.ordered_sums import without_racing_scatters
from rlkit.inference.policy import Policy
from rlkit.inference.portable import PortableStep

CHECKED_STEPS = 64


def to_onnx(step: PortableStep) -> bytes:
    rows = torch.export.Dim("rows", max=2**31 - 1)  # torch 2.6 refuses an unbounded one
    names = dict.fromkeys(x for shape, _ in step.inputs.values() for x in shape if type(x) is str)
    lengths: dict[Any, int] = {name: 3 + index for index, name in enumerate(names)}
    example = tuple(
        torch.from_numpy(np.ones((2, *(lengths.get(x, x) for x in shape)), dtype))
        for shape, dtype in step.inputs.values()
    )
    any_length = torch.export.Dim.DYNAMIC
    shapes = (
        tuple(
            {0: rows} | {axis: any_length for axis, x in enumerate(shape, 1) if x in names}
            for shape, _ in step.inputs.values()
        ),
    )
    for talkative in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(talkative).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter's notes on torch's own internals
        program = torch.onnx.export(
            _traced(step, example, shapes),
            input_names=list(step.inputs),
            output_names=step.outputs,
            dynamic_shapes=shapes,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return without_racing_scatters(program.model_proto).SerializeToString()


def _traced(step: PortableStep, example: Any, shapes: Any) -> Any:
    """Left to itself, the exporter would settle for the example's number of rows."""
    try:
        return torch.export.export(step, example, dynamic_shapes=shapes, strict=False)
    except Exception as error:
        why = str(error).strip().partition("\n")[0][:200]
        raise TrainingError(
            "torch cannot export this model, so nothing was written. Its forward must work for "
            "any number of rows, and not branch on values: write obs.shape[0] for len(obs), and "
            f"torch.where for if. torch says: {why}"
        ) from None


def largest_gap(session: Any, step: PortableStep, policy: Policy, env: EnvInfo) -> float:
    """Play one made-up episode through both, and compare values and continuous actions.

    Discrete actions must agree outright, but for a rare tie.
    """
    rng, codec, gaps, disagreements = np.random.default_rng(0), env.observations, [], 0
    state_shape: Any = step.inputs["state"][0] if "state" in step.inputs else ()
    state = np.zeros((1, *state_shape), np.float32)
    for _ in range(CHECKED_STEPS):
        observation, reward, mask = example_observation(env, rng), rng.normal(), ALL_LEGAL
        observation = to_labels(observation, env.options.labels, "obs")
        values = [at(observation, path) for path, _ in step.leaves]
        given = dict(zip(step.inputs, values, strict=False))
        given |= {MASK_KEY: np.ones(codec.mask_size), "previous_reward": reward, "state": state[0]}
        given |= step.tail.values(observation) if step.tail else {}
        info = dict(zip(env.info_keys, rng.normal(size=len(env.info_keys)), strict=True))
        given |= {f"previous_{column_of(key)}": value for key, value in info.items()}
        if samples := "noise" in step.inputs:  # the very noise that the policy is about to draw
            given["noise"] = step.noise(deepcopy(policy._actor.rng))
        feed = {
            name: np.asarray(given[name], dtype)[None] for name, (_, dtype) in step.inputs.items()
        }
        outputs = dict(zip(step.outputs, session.run(None, feed), strict=True))
        state = outputs.get("next_state", state)

        pairs = []
        if "value" in outputs:
            value = policy.value(observation, reward=reward, action_mask=mask, info=info)
            pairs.append((outputs["value"][0], np.asarray(value)))
        action = policy.act(
            observation, deterministic=not samples, reward=reward, action_mask=mask, info=info
        )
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
