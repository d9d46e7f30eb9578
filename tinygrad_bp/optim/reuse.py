"""Noticing a forgotten `zero_grad`: a gradient that was applied, added to, and is applied again.

One parameter is witness enough, as gradients are cleared all together.
"""

from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.errors import GraphError
from tinygrad_bp.graph import (
    Node,
    Value,
    current_mode,
    gradient_of,
    replace_value,
    topological,
    value_of,
)
from tinygrad_bp.graph.variable import BACKWARD_PASSES
from tinygrad_bp.ops.requirements import require

FORGOTTEN = (
    "the gradients still include those of the last step(), because backward() adds to .grad. "
    "Call optimizer.zero_grad() before the next backward()."
)


def require_fresh(witness: Any, last_applied: Value | None = None) -> None:
    """Check a parameter that has a gradient. A step also passes its memory, `last_applied`."""
    if tracer := current_mode().tracer:
        if last_applied is not None:
            _require_fresh_in_replays(witness, tracer, last_applied)
        return
    if note := getattr(witness.node, "_applied", None):  # assigning to `.grad` removes it
        gradient, passes = note
        added_to = passes != BACKWARD_PASSES[0] and gradient is not witness.node.gradient
        if added_to and np.any(gradient):
            raise GraphError(FORGOTTEN)
    # `.grad` is the array that users reach, so it will show if they fill it with zeros.
    witness.node._applied = witness.grad, BACKWARD_PASSES[0]


def _require_fresh_in_replays(witness: Any, tracer: Any, last_applied: Value) -> None:
    """Compiled code leaves no notes, so it knows a gradient again by its largest entry."""
    incoming = tracer.shadows[witness.node].grad_read
    if not tracer.ran_backward or not isinstance(incoming, Node | None):
        return  # the usual step begins by clearing its gradients, and gets no code from here
    gradient = gradient_of(witness)
    sums = (node for node in topological([gradient.node]) if node.op is ops.add)
    if incoming is not None and any(node.inputs[0] is incoming for node in sums):
        size = _largest(incoming.handle())
        require(ops.logical_or(size == 0, size != value_of(last_applied)), GraphError, FORGOTTEN)
    replace_value(last_applied, _largest(gradient))


def _largest(x: Any) -> Any:
    return ops.reduce_max(abs(x), axis=tuple(range(x.ndim)), keepdims=False)
