"""The fast lane for the usual op on `Tensor`s. A reader can skip it: it changes no result.

It is `record` for float arrays that need a gradient, with no mode switched on, and it hands
anything else to `record`. On small arrays it takes a third of the time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp.graph.mode import PLAIN, current_mode
from tinygrad_bp.graph.node import NEEDS_GRAD
from tinygrad_bp.graph.record import record
from tinygrad_bp.graph.storage import ArrayNode, snapshot
from tinygrad_bp.ops import Op

_new = object.__new__
_FLOATS = {np.dtype(np.float64), np.dtype(np.float32)}


def apply(self: Any, op: Op, args: Sequence[Any], params: dict[str, Any]) -> Any:
    if current_mode() is not PLAIN:
        return record(op, args, params)
    tensor_type, flags = type(self), 0
    inputs: tuple[Any, ...] = ()
    values: tuple[Any, ...] = ()
    for arg in args:
        kind = type(arg)
        if kind is tensor_type and arg._view is None:
            source = arg._node
            flags |= source.flags
            inputs += (source,)
            values += (source.value if source.frozen else source.recorded(),)
        elif kind is float or kind is int or (kind is np.ndarray and arg.dtype in _FLOATS):
            inputs += (None,)
            values += (snapshot(arg) if kind is np.ndarray else arg,)
        else:
            return record(op, args, params)
    if flags != NEEDS_GRAD or op.differentiable_inputs < len(args):
        return record(op, args, params)
    try:
        out = op.forward(*values, **params) if params else op.forward(*values)
    except ValueError:
        return record(op, args, params)  # which fails with a better message
    if getattr(out, "dtype", None) not in _FLOATS:
        return record(op, args, params)

    node = _new(ArrayNode)
    node.op, node.inputs, node.values = op, inputs, values
    node.value = node.out = out
    node.params, node.flags, node.frozen = params, flags, True
    node.gradient = node._group = None  # reading a slot that is unset raises, which is slow
    result = _new(tensor_type)
    result._node, result._view, result._writes = node, None, 0
    return result
