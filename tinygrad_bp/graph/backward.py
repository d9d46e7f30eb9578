"""Reverse mode: visit each node after all its consumers, and hand its gradient to its inputs."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.graph import anomaly
from tinygrad_bp.graph.mode import current_mode
from tinygrad_bp.graph.node import NEEDS_GRAD, TRACED, Node, topological
from tinygrad_bp.ops import Elementwise, Operand, dtype_of, shape_of
from tinygrad_bp.ops.op import has_nan


@np.errstate(all="ignore")
def gradients(
    output: Node, seed: Any = None, wrt: Collection[Node] | None = None, on_nodes: bool = False
) -> dict[Node, Any]:
    """The gradient of `output` for every node behind it, or for those on the way to `wrt`.

    Stores nothing. The rules run on raw values, or with `on_nodes` on the nodes themselves, which
    records the gradients as a graph. Results may share memory: do not write to them.
    """
    if seed is None:
        seed = 1.0 if type(output.value) is float else np.ones_like(output.value)
    ends = set(wrt or ())
    order = topological([output], ends, NEEDS_GRAD)
    relevant = set(order) if wrt is None else depending_on(ends, order)
    watching = current_mode().watching
    found = {output: seed}
    owned: set[Node] = set()  # their gradients are buffers of this walk, to be added to in place
    shortcuts = []

    for node in reversed(order):
        op, g = node.op, found.get(node)
        if op is None or g is None or not node.flags & NEEDS_GRAD or node in ends:
            continue
        inputs = node.inputs
        wanted = [i for i, source in enumerate(inputs) if source in relevant and op.has_rule(i)]
        raw = not on_nodes and not isinstance(g, Operand)
        out, values = operands(node) if on_nodes else (node.out, node.values)
        if op.as_written is not None and wrt is None:
            shortcuts.append((node, op.as_written.vjp(0, g, out, *values)))

        # A small part of a large array adds its gradient to that part alone.
        if raw and op.add_into and wanted and _has_room(found.get(inputs[0]), g, watching):  # type: ignore[arg-type]
            source: Any = inputs[0]
            if source not in owned:
                found[source] = np.array(found[source])
                owned.add(source)
            op.add_into(found[source], g, *values, **node.params)
            continue

        if raw and isinstance(op, Elementwise):
            parts = [_raw_vjp(op, index, g, out, values) for index in wanted]
        else:
            parts = op.vjps(wanted, g, out, values, node.params)
        for index, part in zip(wanted, parts, strict=True):
            source = inputs[index]
            part = conform(part, node.values[index])
            if watching and not (isinstance(part, Operand) and part.node.flags & TRACED):
                anomaly.check_backward(node, part.node.value if isinstance(part, Operand) else part)
            found[source] = found[source] + part if source in found else part

    for node, gradient in shortcuts:
        _credit_bypassed(found, node, gradient, on_nodes)
    return found


def depending_on(sources: Collection[Node], order: list[Node]) -> set[Node]:
    """`sources`, and the nodes of a topological order that are computed from them."""
    reached = set(sources)
    for node in order:
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
    return reached


def operands(node: Node) -> tuple[Any, list[Any]]:
    """A node's output and inputs as `Value`s and `Tensor`s, at the values that were recorded."""

    def at(source: Node | None, value: Any) -> Any:
        if source is None or not source.flags:
            return value
        return source.handle() if source.value is value else ops.pin(source.handle(), value)

    return at(node, node.out), list(map(at, node.inputs, node.values))


def conform(gradient: Any, value: Any) -> Any:
    """A gradient in its variable's shape and dtype: what was broadcast forward is summed back."""
    have, want = shape_of(gradient), shape_of(value)
    if have != want:
        extra = len(have) - len(want)
        repeated = [axis + extra for axis, n in enumerate(want) if n != have[axis + extra]]
        gradient = ops.reduce_sum(gradient, axis=(*range(extra), *repeated), keepdims=False)
        if repeated:
            gradient = ops.reshape(gradient, shape=want)
    if type(value) is float and not isinstance(gradient, Operand):
        return float(gradient)
    if type(gradient) is float or dtype_of(gradient) != dtype_of(value):
        return ops.cast(gradient, dtype=dtype_of(value))
    return gradient


def _has_room(total: Any, part: Any, watching: bool) -> bool:
    return type(total) is np.ndarray and total.size > 8 * np.size(part) and not watching


def _raw_vjp(op: Elementwise, index: int, g: Any, out: Any, values: Any) -> Any:
    """Generated code with bare products, and the general rule only if those give a NaN."""
    try:
        part = op.specialised.on_arrays(index)(g, out, *values)
        if part is g or not has_nan(part):
            return part
    except ArithmeticError:
        pass
    return op.vjp(index, g, out, *values)


def _credit_bypassed(found: dict[Node, Any], shortcut: Node, gradient: Any, on_nodes: bool) -> None:
    """Give the nodes that a shortcut goes around their gradients, which travel no further."""
    node = shortcut.inputs[0]
    while node is not None and node.op is not None and node.flags & NEEDS_GRAD:
        gradient = conform(gradient, node.out)
        found[node] = found[node] + gradient if node in found else gradient
        if not node.op.rearranges:
            return
        out, values = operands(node) if on_nodes else (node.out, node.values)
        gradient, node = node.op.vjp(0, gradient, out, *values, **node.params), node.inputs[0]
