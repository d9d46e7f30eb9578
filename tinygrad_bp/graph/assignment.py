"""Writing to a `Tensor` in place. Nodes never change, so the tensor moves to a new one.

A slice, a reshape or a transpose is a view, as in NumPy: a write to it goes on to its base, and
it is taken afresh after a write to its base.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.errors import ShapeError
from tinygrad_bp.graph.mode import current_mode, mode
from tinygrad_bp.graph.node import NEEDS_GRAD
from tinygrad_bp.ops import Op


@dataclass(slots=True)
class View:
    root: Any  # the tensor that is no view, and counts the writes
    base: Any
    op: Op
    params: dict[str, Any]
    recording: bool
    writes_seen: int


def view(base: Any, op: Op, **params: Any) -> Any:
    """`op(base)`, tied to `base` where NumPy's result would share its memory."""
    result = op(base, **params)
    if hasattr(base, "_view") and hasattr(result, "_view"):
        value = result._node.value
        if value.ndim and (op is not ops.reshape or base._node.value.flags.c_contiguous):
            root = base if base._view is None else base._view.root
            result._view = View(root, base, op, params, current_mode().recording, root._writes)
    return result


def refresh(tensor: Any, view: View) -> None:
    if view.writes_seen != view.root._writes:
        with mode(recording=view.recording):
            _move(tensor, view.op(view.base, **view.params))
        view.writes_seen = view.root._writes


def in_place(tensor: Any, result: Any) -> Any:
    """The end of `tensor += x`, given `tensor + x`."""
    is_parameter_update = tensor.node.op is None and not result.requires_grad
    if tensor.shape == () and not is_parameter_update:
        lent_by_tracer = (tracer := current_mode().tracer) and tracer.has_lent(tensor)
        if not lent_by_tracer:
            return result  # NumPy's scalars do not change either
    if result.shape != tensor.shape:
        raise ShapeError(
            f"an in-place update cannot turn shape {tensor.shape} into {result.shape}; "
            "write a = a + b for a += b"
        )
    assign(tensor, result)
    return tensor


def assign(tensor: Any, result: Any) -> None:
    """Make `tensor`, and all that shares its memory, hold `result`."""
    if result.dtype != tensor.dtype:
        result = ops.cast(result, dtype=tensor.dtype)
    while (view := tensor._view) is not None:
        tensor = view.base
        if view.op is ops.index:
            result = ops.put(tensor, result, **view.params)
        else:  # the rule of a reshape or a transpose is its inverse
            result = view.op.vjp(0, result, None, tensor, **view.params)
    tensor._writes += 1
    tracer = current_mode().tracer
    if tracer is not None and tracer.assign(tensor, result):
        return
    if result.node.flags:
        _move(tensor, result)
    else:  # under no_grad a parameter stays the same leaf
        tensor.node.take(np.asarray(result.node.value))
        if not tensor.node.flags & NEEDS_GRAD:
            tensor.node.op, tensor.node.inputs = None, ()


def _move(tensor: Any, result: Any) -> None:
    label, tensor._node = tensor.label, result.node
    if tensor.label is None:
        tensor.label = label
