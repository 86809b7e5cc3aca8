"""Rewrites the ONNX nodes whose result depends on timing.

ONNX Runtime divides the updates of a `ScatterND` among its threads, which lose some of them where
an index is repeated. torch exports `index_add` and an accumulating `index_put` as that node, and
graphs pass their messages with those. `ScatterElements` does the same sums in order.
"""

from typing import Any


def without_racing_scatters(model: Any) -> Any:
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
