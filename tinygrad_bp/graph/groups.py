"""Remembering which nodes one call made, so that a drawing can show the call as one box."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from tinygrad_bp import tree
from tinygrad_bp.graph.node import Group
from tinygrad_bp.ops import Operand

Function = TypeVar("Function", bound=Callable[..., Any])


def mark_group(name: str, args: Any, result: Any) -> None:
    """Note on each node of `result` that a call of `name` made it from `args`."""
    inputs = tuple(_nodes(args))
    for node in _nodes((result,)):
        if node.op is not None and not any(node is source for source in inputs):
            node._group = Group(name, inputs, node.group)


def _nodes(items: Any) -> list[Any]:
    if any(isinstance(item, list | tuple | dict) for item in items):
        items = tree.flatten(tuple(items))[0]
    return [item.node for item in items if isinstance(item, Operand)]


def group(function: Function) -> Function:
    """Make each call of a composite function a group under the function's name."""

    @wraps(function)
    def grouped(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if isinstance(result, Operand):
            mark_group(function.__name__, (*args, *kwargs.values()), result)
        return result

    return cast(Function, grouped)
