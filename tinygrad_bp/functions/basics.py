"""The NumPy functions that are one primitive each, or nearly."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_bp import graph, ops
from tinygrad_bp.graph import implements, operand
from tinygrad_bp.graph.assignment import view

for _name, _op in ops.PRIMITIVES.items():
    if isinstance(getattr(np, _name, None), np.ufunc):
        implements(_name)(_op)
implements("stack")(graph.stack)
implements("shape")(lambda a: a.shape)
implements("ndim")(lambda a: a.ndim)
implements("size")(lambda a, axis=None: a.size if axis is None else a.shape[axis])


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(x.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


@implements("sum")
def sum_(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return ops.reduce_sum(a, axis=axes_of(a, axis), keepdims=keepdims)


@implements("mean")
@graph.group
def mean(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return sum_(a, axis, keepdims) / math.prod(a.shape[i] for i in axes_of(a, axis))


@implements("max", "amax")
def max_(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return ops.reduce_max(a, axis=axes_of(a, axis), keepdims=keepdims)


@implements("min", "amin")
def min_(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return ops.reduce_min(a, axis=axes_of(a, axis), keepdims=keepdims)


@implements("reshape", view=True)
def reshape(a: Any, shape: Any) -> Any:
    return view(a, ops.reshape, shape=np.broadcast_to(0, a.shape).reshape(shape).shape)


@implements("transpose", view=True)
def transpose(a: Any, axes: Any = None) -> Any:
    axes = range(a.ndim)[::-1] if axes is None else axes
    return view(a, ops.transpose, axes=normalize_axis_tuple(tuple(axes), a.ndim))


@implements("concatenate")
def concatenate(arrays: Any, axis: int = 0) -> Any:
    parts = [operand(part) for part in arrays]
    return ops.concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim))


@implements("where")
def where(condition: Any, x: Any, y: Any) -> Any:
    condition = operand(condition)
    return ops.where(condition if ops.dtype_of(condition).kind == "b" else condition != 0, x, y)
