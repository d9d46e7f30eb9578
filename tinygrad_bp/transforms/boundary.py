"""Where a transform meets its function: arguments become variables, and results become plain."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.graph import NEEDS_GRAD, OPEN, TRACED, Node, Variable, operand
from tinygrad_bp.graph.record import record


def variable(x: Any) -> Any:
    """A node of its own for one argument, which keeps nested transforms apart."""
    x = operand(x)
    if ops.dtype_of(x).kind != "f":
        x = float(x) if type(x) is int else ops.cast(x, dtype=np.dtype(np.float64))
    source = x if isinstance(x, Variable) and x.tracked else ops.detach(x)
    result = record(ops.identity, (source,), {}, NEEDS_GRAD | OPEN)
    result.label = getattr(x, "label", None)
    return result


def is_outer(node: Node, variables: set[Node]) -> bool:
    """Whether a gradient flows through `node` to something outside this transform."""
    return _needs_grad(node.inputs[0]) if node in variables else _is_variable(node)


def _is_variable(node: Node) -> bool:
    return _needs_grad(node) and (node.op is None or bool(node.flags & OPEN))


def _needs_grad(node: Node | None) -> TypeGuard[Node]:
    return node is not None and bool(node.flags & NEEDS_GRAD)


def close(variables: Sequence[Node]) -> None:
    """End a transform: its variables now need a gradient only if their arguments do."""
    for node in variables:
        node.flags &= ~OPEN if _needs_grad(node.inputs[0]) else ~(OPEN | NEEDS_GRAD)


def _variable_behind(start: Node, dead_ends: set[Node]) -> Node | None:
    """A variable that a gradient from `start` would arrive at, if there is one."""
    queue, seen = [start], {start}
    for node in queue:
        for found in (node, getattr(node, "_anchor", node)):
            if _is_variable(found):
                return found
        for source in node.inputs:
            if _needs_grad(source) and source not in seen and source not in dead_ends:
                seen.add(source)
                queue.append(source)
    dead_ends |= seen
    return None


def settle(results: Sequence[Any]) -> list[Any]:
    """Plain floats and arrays, except for results that an outer gradient or trace still needs."""
    dead_ends: set[Node] = set()
    settled = []
    for result in results:
        if isinstance(result, np.ndarray) and result.dtype == object:
            result = operand(result)
        if isinstance(result, Variable):
            anchor = _variable_behind(result.node, dead_ends) if result.tracked else None
            if anchor is not None:
                result = +result if hasattr(result, "_view") and result.node.op else result
                if result.node.op is not None and anchor is not result.node:
                    result.node._anchor = anchor
            elif result.node.flags & TRACED or result.traced:
                result = result.detach()
            else:
                result = plain(result.node.value)
        elif isinstance(result, np.ndarray | np.generic):
            result = plain(result)
        settled.append(result)
    return settled


def plain(value: Any) -> Any:
    """A result that the caller owns: a scalar, or an array that shares no memory."""
    if type(value) is float:
        return value
    return np.array(value, order="C") if value.ndim else value[()]
