"""Remembering which nodes one call made, so that a drawing can show the call as one box."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.graph.node import Group
from tinygrad_bp.ops import Operand

Function = TypeVar("Function", bound=Callable[..., Any])
_CONTAINERS = (list, tuple, dict)


def mark_group(name: str, args: Any, result: Any) -> None:
    """Note on each node of `result` that a call of `name` made it from `args`."""
    inputs = (args[0].node,) if len(args) == 1 and isinstance(args[0], Operand) else _nodes(args)
    for node in (result.node,) if isinstance(result, Operand) else _nodes((result,)):
        if node.op is not None and id(node) not in map(id, inputs):
            node._group = _new_tuple(Group, (name, inputs, getattr(node, "_group", None)))


_new_tuple = tuple.__new__  # a named tuple's own constructor takes three times as long


def _nodes(items: Any) -> tuple[Any, ...]:
    nodes = []
    for item in items:
        if isinstance(item, Operand):
            nodes.append(item.node)
        elif isinstance(item, _CONTAINERS):
            nodes += [x.node for x in tree.flatten(item)[0] if isinstance(x, Operand)]
        elif type(item) is np.ndarray and item.dtype.hasobject:
            nodes += [x.node for x in item.flat if isinstance(x, Operand)]
    return tuple(nodes)


def group(function: Function) -> Function:
    """Make each call of a composite function a group under the function's name."""

    @wraps(function)
    def grouped(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if isinstance(result, Operand):
            mark_group(function.__name__, (*args, *kwargs.values()), result)
        return result

    return cast(Function, grouped)
