"""The fast lane for graphs made only of `Value`s. A reader can skip it: it changes no result.

A scalar op is a few nanoseconds of arithmetic, so the tuples, sets and dicts of the general path
would be nearly all of its time. The lane holds no calculus: it runs code that is generated from
each op's declaration, and leaves anything unusual to `record` and `gradients`.
"""

from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any

import numpy as np

from tinygrad_bp.graph.mode import PLAIN, current_mode
from tinygrad_bp.graph.node import NEEDS_GRAD, TRACED, topological
from tinygrad_bp.ops import Elementwise, Op

_NUMPY_NUMBERS = (np.floating, np.integer, np.bool_, bool)
_new = object.__new__
_counting = RLock()  # `pending` lives on nodes, which threads may share

_OPERATOR = """
def method(self, other):
    if type(other) is Value and other.flags:
        number = other.value
    elif type(other) is float or type(other) is int:
        number, other = other, None
    else:
        return self.apply(op, ({left}, {right}), {{}})
    if not self.flags or current_mode() is not PLAIN:
        other = number if other is None else other
        return self.apply(op, ({left}, {right}), {{}})
    node = new(Value)
    node.x = x = {x}
    node.y = y = {y}
    try:
        node.value = {formula}
    except (ArithmeticError, ValueError):
        node.value = op.on_numbers(x, y)
    node.op = op
    node.left = {left}
    node.right = {right}
    node.flags = {flags}
    node.gradient = 0.0
    node.pending = 0
    return node
"""


def operator_method(value_type: type, op: Elementwise, reflected: bool) -> Callable[..., Any]:
    """`Value.__add__` and its like, with the op's arithmetic written in."""
    (left, x), (right, y) = [("self", "self.value"), ("other", "number")][:: -1 if reflected else 1]
    # Python's ** gives complex numbers where IEEE gives NaN.
    infix = op.notation and "**" not in op.notation and op.notation.format("x", "y")
    source = _OPERATOR.format(
        left=left, right=right, x=x, y=y, formula=infix or "op.scalar(x, y)", flags=NEEDS_GRAD
    )
    scope: dict[str, Any] = {"Value": value_type, "op": op, "new": _new}
    scope |= {"current_mode": current_mode, "PLAIN": PLAIN}
    exec(source, scope)
    return scope["method"]


def compact(value_type: Any, op: Op, args: Sequence[Any]) -> Any:
    """`op(*args)` with the compact record, or None if it needs `record`."""
    recording, watching, _, tracer = current_mode()
    if watching or len(args) > 2 or not isinstance(op, Elementwise):
        return None
    flags = 0 if tracer is None else TRACED
    fields: list[Any] = [None] * 4
    for index, arg in enumerate(args):
        if type(arg) is value_type:
            arg = arg if tracer is None or arg.flags & TRACED else tracer.read(arg)
            if recording and arg.flags & NEEDS_GRAD and op.has_rule(index):
                flags |= NEEDS_GRAD
            elif tracer is None:
                return None
            fields[index], fields[index + 2] = arg, arg.value
        elif type(arg) is float or type(arg) is int:
            fields[index + 2] = arg
        elif isinstance(arg, _NUMPY_NUMBERS):
            fields[index + 2] = float(arg)
        else:
            return None
    node = _new(value_type)
    node.left, node.right, node.x, node.y = fields
    node.value = float(op.on_numbers(*fields[2 : 2 + len(args)]))
    node.op, node.flags, node.gradient, node.pending = op, flags, 0.0, 0
    return node


def sweep(output: Any) -> bool:
    """Run the backward pass and return True, unless the graph holds a node with a full record."""
    if output.op is None or type(output.value) is not float:
        return False
    with _counting:
        done = False
        try:
            if _count_consumers(output):
                _propagate(output)
                done = True
        finally:
            for node in () if done else topological([output]):
                if hasattr(node, "pending"):
                    node.pending = 0
    return done


def _count_consumers(output: Any) -> bool:
    """Depth first, like `_propagate`: that visits nodes as they lie in memory."""
    stack = [output]
    while stack:
        node = stack.pop()
        left, right = node.left, node.right
        if left is None:
            if right is None:
                return False
        elif left.op is not None:
            if not left.pending:
                left.gradient = 0.0
                stack.append(left)
            left.pending += 1
        if right is not None and right.op is not None:
            if not right.pending:
                right.gradient = 0.0
                stack.append(right)
            right.pending += 1
    return True


def _propagate(output: Any) -> None:
    output.gradient = 1.0
    ready = [output]
    while ready:
        node = ready.pop()
        left, right = node.left, node.right
        rule = node.op.specialised.on_floats[0 if right is None else 1 if left is None else 2]
        try:
            dx, dy = rule(node.gradient, node.value, node.x, node.y)
            if dx != dx or dy != dy:
                dx, dy = _by_general_rules(node)
        except (ArithmeticError, ValueError):
            dx, dy = _by_general_rules(node)
        if left is not None:
            left.gradient += dx
            if left.op is not None:
                left.pending -= 1
                if not left.pending:
                    ready.append(left)
        if right is not None:
            right.gradient += dy
            if right.op is not None:
                right.pending -= 1
                if not right.pending:
                    ready.append(right)


def _by_general_rules(node: Any) -> list[float]:
    return [
        0.0 if source is None else float(node.op.vjp(i, node.gradient, node.out, *node.values))
        for i, source in enumerate((node.left, node.right))
    ]
