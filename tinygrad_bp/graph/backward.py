"""Reverse mode: visit each node after all its consumers, and hand its gradient to its inputs."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.graph import anomaly
from tinygrad_bp.graph.mode import current_mode
from tinygrad_bp.graph.node import NEEDS_GRAD, Node, topological
from tinygrad_bp.ops import Operand, dtype_of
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
        value = output.value
        seed = np.ones_like(value) if type(value) is np.ndarray else type(value)(1)
    ends = set(wrt or ())
    order = topological([output], ends, NEEDS_GRAD)
    relevant = set(order) if wrt is None else depending_on(ends, order)

    # In the chain rule, zero times infinity or NaN is zero. That costs nothing until a NaN appears.
    if not (on_nodes or isinstance(seed, Operand) or current_mode().watching):
        with suppress(ArithmeticError):
            return _walk({output: seed}, order, relevant, ends, on_nodes, bare=True)
    return _walk({output: seed}, order, relevant, ends, on_nodes, bare=False)


def _walk(
    found: dict[Node, Any],
    order: list[Any],
    relevant: set[Node],
    ends: set[Node],
    on_nodes: bool,
    bare: bool,
) -> dict[Node, Any]:
    """With `bare`, it multiplies as IEEE does, and raises `FloatingPointError` on a NaN."""
    parts_read: dict[Node, list[Node]] = {}  # the consumers that index a node
    shortcuts = []
    for node in reversed(order):
        if parts_read and node in parts_read:
            _add_parts(found, node, parts_read[node], on_nodes)
        if node not in found:
            continue
        g = found[node]
        op: Any = None if node in ends else node.op
        rules = op.bare_rules if bare and op is not None else None
        if rules is None:
            if bare and has_nan(g):  # bare rules pass a NaN on, so it ends up here
                raise FloatingPointError
            if op is None:
                continue
            if op.joint_rule is not None and node.inputs[0] in relevant:
                parts_read.setdefault(node.inputs[0], []).append(node)
                continue
            parts = _by_declared_rules(node, g, relevant, on_nodes)
        if op.as_written is not None and not ends:
            shortcuts.append(node)

        values = node.values
        for index, source in enumerate(node.inputs):
            if source in relevant:
                part = rules[index](g, node.out, *values, **node.params) if rules else parts[index]
                if part is not None:
                    part = conform(part, values[index])
                    found[source] = found[source] + part if source in found else part

    for node in shortcuts:
        _credit_bypassed(found, node, on_nodes)
    return found


def _by_declared_rules(node: Any, g: Any, relevant: set[Node], on_nodes: bool) -> dict[int, Any]:
    """The gradient of each relevant input, or None where the op has no rule for it."""
    op = node.op
    parts = {index: None for index, source in enumerate(node.inputs) if source in relevant}
    wanted = list(filter(op.has_rule, parts))
    out, values = operands(node) if on_nodes else (node.out, node.values)
    results = op.vjps(wanted, g, out, values, node.params)
    if current_mode().watching:
        anomaly.check_backward(node, results)
    return parts | dict(zip(wanted, results, strict=True))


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
    if type(gradient) is type(value) is np.ndarray and gradient.dtype is value.dtype:
        if gradient.shape == value.shape:
            return gradient
        if gradient.shape[1:] == value.shape:  # a bias
            return ops.reduce_sum.forward(gradient, (0,), False)
    have, want = getattr(gradient, "shape", ()), getattr(value, "shape", ())
    if have != want:
        extra = len(have) - len(want)
        repeated = [axis + extra for axis, n in enumerate(want) if n != have[axis + extra]]
        gradient = ops.reduce_sum(gradient, axis=(*range(extra), *repeated), keepdims=False)
        gradient = ops.reshape(gradient, shape=want) if repeated else gradient
    if type(value) is float and not isinstance(gradient, Operand):
        return float(gradient)
    if type(gradient) is float or dtype_of(gradient) != dtype_of(value):
        return ops.cast(gradient, dtype=dtype_of(value))
    return gradient


def _add_parts(found: dict[Node, Any], source: Node, readers: list[Any], on_nodes: bool) -> None:
    """Add the gradients of all the parts that were read from `source`, in one pass."""
    uses: dict[Any, list[Any]] = {}
    for node in readers:
        values = operands(node)[1] if on_nodes else node.values
        uses.setdefault((node.op, len(values)), []).append((found[node], values, node.params))
    for (op, _), alike in uses.items():
        g, values, params = alike[0]
        part = op.joint_rule(alike) if len(alike) > 1 else op.vjp(0, g, None, *values, **params)
        part = conform(part, readers[0].values[0])
        found[source] = found[source] + part if source in found else part


def _credit_bypassed(found: dict[Node, Any], shortcut: Any, on_nodes: bool) -> None:
    """Give the nodes that a shortcut goes around their gradients, which travel no further."""
    out, values = operands(shortcut) if on_nodes else (shortcut.out, shortcut.values)
    gradient = shortcut.op.as_written.vjp(0, found[shortcut], out, *values)
    node = shortcut.inputs[0]
    while node is not None and node.op is not None and node.flags & NEEDS_GRAD:
        gradient = conform(gradient, node.out)
        found[node] = found[node] + gradient if node in found else gradient
        if not node.op.rearranges:
            return
        out, values = operands(node) if on_nodes else (node.out, node.values)
        gradient, node = node.op.vjp(0, gradient, out, *values, **node.params), node.inputs[0]
