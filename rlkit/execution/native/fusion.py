"""Fusion: fewer tasks, which pass less through memory."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rlkit.execution.native.loops import Loop
from rlkit.execution.native.tasks import Contraction, Product, Task, dependencies
from rlkit.execution.refs import Ref, common_shape

_MOST_LINES = 400  # a longer loop gains nothing, and is slow to compile
_MOST_LINES_BEFORE_A_SCATTER = 16


def fuse(tasks: Sequence[Task], lasting: Collection[int]) -> dict[int, Task]:
    """Return an equivalent list of tasks, each under the index of one that it came from.

    Only the contents of the `lasting` buffers matter afterwards.
    """
    needed = _without_unused(dict(enumerate(tasks)), lasting)
    return _without_unused(_merge_loops(_add_within_products(needed, lasting)), lasting)


def _without_unused(tasks: dict[int, Task], lasting: Collection[int]) -> dict[int, Task]:
    read, kept = set(lasting), {}
    for index, task in reversed(tasks.items()):
        if isinstance(task, Loop):
            stores = [store for store in task.stores if task.refs[store.target].buffer in read]
            if not stores:
                continue
            task = task.with_stores(stores)
        elif isinstance(task, Product | Contraction) and task.output.buffer not in read:
            continue
        read.update(access.ref.buffer for access in task.accesses() if not access.is_write)
        kept[index] = task
    return dict(reversed(kept.items()))


def _add_within_products(tasks: dict[int, Task], lasting: Collection[int]) -> dict[int, Task]:
    """Turn `x + a @ b` into one product, as when a weight's gradient is accumulated."""
    uses = Counter(access.ref.buffer for task in tasks.values() for access in task.accesses())
    pending: dict[int, tuple[int, Product]] = {}
    result = dict(tasks)
    for index, task in tasks.items():
        if isinstance(task, Loop) and task.is_plain:
            is_a_sum = [line.operator for line in task.code] == ["load", "load", "add"]
            operands = [task.refs[line.detail] for line in task.code[:2]] if is_a_sum else []
            for term, other in zip(operands, reversed(operands), strict=True):
                place, product = pending.get(term.buffer, (0, None))
                output = task.refs[task.stores[0].target]
                if product and (joined := _with_addend(product, term, other, output)):
                    result[index] = joined
                    del result[place]
                    break
        written = {access.ref.buffer for access in task.accesses() if access.is_write}
        pending = {
            buffer: (place, product)
            for buffer, (place, product) in pending.items()
            if written.isdisjoint(ref.buffer for ref in product.refs) and place in result
        }
        is_bare = isinstance(task, Product) and task.addend is None
        if is_bare and uses[buffer := task[0].buffer] == 2 and buffer not in lasting:  # type: ignore[union-attr]
            pending[buffer] = index, task  # type: ignore[assignment]
    return result


def _with_addend(product: Product, term: Ref, addend: Ref, output: Ref) -> Product | None:
    own = product.output
    if own.collapsed() != term or output.buffer in (product.left.buffer, product.right.buffer):
        return None
    if any(len(ref.shape) > 1 for ref in (addend, output)):
        return None
    return product._replace(
        output=output.subdivided(own.shape), addend=addend.subdivided(own.shape)
    )


@dataclass(eq=False)
class _Node:
    place: int
    task: Task
    before: dict["_Node", bool] = field(default_factory=dict)
    """What it depends on, and whether the two could be one loop."""
    after: dict["_Node", bool] = field(default_factory=dict)


def _merge_loops(tasks: dict[int, Task]) -> dict[int, Task]:
    """Merge compatible loops.

    A loop moves up to the last task that it needs, or down to the first that needs it.
    """
    nodes = [_Node(place, task) for place, task in tasks.items()]
    for node, needs in zip(nodes, dependencies(list(tasks.values())), strict=True):
        for index, is_in_step in needs.items():
            node.before[nodes[index]] = nodes[index].after[node] = is_in_step
    merged = set()
    for node in nodes:
        host = max(node.before, key=lambda other: other.place, default=None)
        if host and isinstance(node.task, Loop) and node.task.is_plain and _merge(host, node, host):
            merged.add(node)
    for node in reversed([node for node in nodes if node not in merged]):
        host = min(node.after, key=lambda other: other.place, default=None)
        if host and _merge(node, host, host):
            merged.add(node)
    return {node.place: node.task for node in nodes if node not in merged}


def _merge(first: _Node, second: _Node, host: _Node) -> bool:
    """Make `host`, which is one of the two, do the work of both if that is possible."""
    one, other = first.task, second.task
    if not (isinstance(one, Loop) and isinstance(other, Loop) and second.before[first]):
        return False
    # A reduction goes through memory in an order of its own, so it takes in only what feeds it.
    if not one.is_plain or (not other.is_plain and len(first.after) > 1):
        return False
    # A scatter often goes one element at a time, which would take the vectors from a long loop.
    if other.stores[-1].offset is not None and len(one.code) > _MOST_LINES_BEFORE_A_SCATTER:
        return False
    shape = common_shape(one.shape, other.shape)
    if shape is None or len(one.code) + len(other.code) > _MOST_LINES:
        return False
    host.task, guest = one.followed_by(other, shape), second if host is first else first
    del first.after[second], second.before[first]
    for node, is_in_step in guest.before.items():
        del node.after[guest]
        node.after[host] = host.before[node] = is_in_step and host.before.get(node, True)
    for node, is_in_step in guest.after.items():
        del node.before[guest]
        node.before[host] = host.after[node] = is_in_step and host.after.get(node, True)
    return True
