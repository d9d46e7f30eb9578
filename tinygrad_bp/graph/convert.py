"""Whatever users pass, as something that an op accepts."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.errors import GraphError, ShapeError, UnsupportedError
from tinygrad_bp.graph.mode import current_mode
from tinygrad_bp.graph.node import TRACED
from tinygrad_bp.graph.record import record
from tinygrad_bp.ops import Operand, dtype_of, shape_of

_READY = set(map(np.dtype, ("f8", "f4", "i8", "?")))  # dtypes that need no second look


def operand(x: Any) -> Any:
    """A node, a Python number or a real array. Lists and object arrays of nodes are stacked."""
    kind = type(x)
    if kind is float or kind is int or isinstance(x, Operand):
        return x
    if kind is np.ndarray and x.dtype in _READY:
        return x
    if isinstance(x, list | tuple) and _holds_nodes(x):
        return stack(x)
    if hasattr(x, "filled") and hasattr(x, "mask"):
        raise UnsupportedError("a masked array would lose its mask; use np.where(mask, 0, x.data)")
    array = np.asarray(x)
    if array.dtype == object and all(isinstance(e, Operand | numbers.Real) for e in array.flat):
        entries = list(array.flat)
        if not _holds_nodes(entries):
            return array.astype(np.float64)
        return ops.reshape(stack(entries), shape=array.shape) if array.ndim else entries[0]
    if array.dtype.kind == "c":
        raise UnsupportedError(
            "complex numbers are not supported; keep the real and imaginary parts in two arrays"
        )
    if array.dtype.kind not in "biuf":
        raise UnsupportedError(f"expected numbers, a Value or a Tensor, and got {x!r:.60}")
    if array.dtype.kind == "f" and array.itemsize not in (4, 8):
        array = array.astype(np.float32 if array.itemsize < 4 else np.float64)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array if array.ndim or kind is np.ndarray else array[()]


def _holds_nodes(sequence: Sequence[Any]) -> bool:
    level = sequence
    for _ in range(64):  # NumPy's limit on axes
        kinds = set(map(type, level))
        if any(issubclass(kind, Operand) for kind in kinds):
            return True
        if kinds.isdisjoint((list, tuple)):
            return np.ndarray in kinds and any(getattr(x, "dtype", 0) == "O" for x in level)
        level = [x for inner in level if isinstance(inner, list | tuple) for x in inner]
    return False


def stack(parts: Any, axis: int = 0) -> Any:
    parts = [operand(part) for part in parts]
    shapes = {shape_of(part) for part in parts}
    if len(shapes) != 1:
        raise ShapeError(f"only equal shapes can be stacked, and these are {sorted(shapes)}")
    (shape,) = shapes
    axis = np.lib.array_utils.normalize_axis_index(axis, len(shape) + 1)
    dtype = np.result_type(*{dtype_of(part) for part in parts if type(part) not in (int, float)}, 0)
    if any(type(part) is float for part in parts):
        dtype = np.result_type(dtype, 0.0)
    parts = [np.array(part, dtype) if type(part) in (int, float) else part for part in parts]
    shape = (*shape[:axis], 1, *shape[axis:])
    return ops.concatenate(*[ops.reshape(part, shape=shape) for part in parts], axis=axis)


def adopt(leaf: Any, source: Any) -> None:
    """Finish `Tensor(source)` or `Value(source)` for a source that must stay in the graph."""
    tracer = current_mode().tracer
    if tracer is not None and not (source.tracked and leaf.requires_grad):
        tracer.adopt(leaf, source)
        return
    if source.dtype != leaf.dtype:
        source = ops.cast(source, dtype=leaf.dtype)
    node = leaf.node
    link = record(ops.identity if leaf.requires_grad else ops.detach, (source,), {}).node
    if link.flags:
        node.flags |= link.flags & TRACED
        node.link(link.op, link.inputs, link.values, {})


def require_leaf(x: Any) -> None:
    if x.node.op is not None and x.node.flags:
        raise GraphError(
            "only leaves can be pickled or copied, and this is the result of an op. "
            "Store x.detach() for its value."
        )
