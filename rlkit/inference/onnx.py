"""Exports a policy as ONNX, and checks the result against the policy."""

import logging
import warnings
from typing import Any

import numpy as np
import torch

from rlkit.envs.info import EnvInfo
from rlkit.errors import TrainingError
from rlkit.inference.policy import Policy
from rlkit.inference.portable import PortableStep
from rlkit.inference.portable_trial import gap_over, made_up_episode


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
    """Play one made-up episode through both, and return the largest error."""
    episode, played, state = made_up_episode(step, policy, env), [], {}
    if "state" in step.inputs:
        shape: Any = step.inputs["state"][0]
        state = {"state": np.zeros(shape, np.float32)}
    for moment in episode:
        feed = {name: row[None] for name, row in {**moment.given, **state}.items()}
        outputs = {n: x[0] for n, x in zip(step.outputs, session.run(None, feed), strict=True)}
        state = state and {"state": outputs["next_state"]}
        played.append(outputs)
    return gap_over(episode, played)


def without_racing_scatters(model: Any) -> Any:
    """Rewrite the nodes whose result depends on timing.

    ONNX Runtime divides the updates of a `ScatterND` among its threads, which lose some of them
    where an index is repeated. torch exports `index_add` and an accumulating `index_put` as that
    node, and graphs pass their messages with those. `ScatterElements` does the same sums in order.
    """
    from onnxscript.rewriter import pattern, rewrite

    rules = [_rule(pattern, reduction) for reduction in ("add", "mul", "max", "min")]
    return rewrite(model, pattern_rewrite_rules=rules)


def _rule(pattern: Any, reduction: str) -> Any:
    def racing(op: Any, data: Any, indices: Any, updates: Any) -> Any:
        return op.ScatterND(data, indices, updates, reduction=reduction)

    def ordered(op: Any, data: Any, indices: Any, updates: Any) -> Any:
        first, last = op.Constant(value_ints=[0]), op.Constant(value_ints=[2**31])
        shape, depth = op.Shape(data), op.Shape(indices, start=-1)
        indexed = op.Slice(shape, first, depth)
        slots, width = op.ReduceProd(indexed), op.ReduceProd(op.Slice(shape, depth, last))
        # With the indexed axes joined into one, each index becomes the number of a row.
        numbers = op.Range(op.Constant(value_int=0), op.Squeeze(slots), op.Constant(value_int=1))
        rows = op.GatherND(op.Reshape(numbers, indexed, allowzero=1), indices)
        count = op.Unsqueeze(op.Size(rows), first)
        rows = op.Reshape(rows, op.Concat(count, op.Constant(value_ints=[1]), axis=0), allowzero=1)
        of_updates = op.Concat(count, width, axis=0)
        table = op.ScatterElements(
            op.Reshape(data, op.Concat(slots, width, axis=0), allowzero=1),
            op.Expand(rows, of_updates),
            op.Reshape(updates, of_updates, allowzero=1),
            axis=0,
            reduction=reduction,
        )
        return op.Reshape(table, shape, allowzero=1)

    return pattern.RewriteRule(racing, ordered)
