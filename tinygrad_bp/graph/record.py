"""The forward pass: apply an op to values, and record what its gradient will need."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp import graph, ops
from tinygrad_bp.errors import ShapeError
from tinygrad_bp.graph import anomaly
from tinygrad_bp.graph.mode import current_mode
from tinygrad_bp.graph.node import NEEDS_GRAD, TRACED, Node
from tinygrad_bp.graph.storage import ArrayNode, snapshot
from tinygrad_bp.ops import Elementwise, Op, Operand, shape_of
from tinygrad_bp.ops.op import NUMPY_VALUES


def record(op: Op, args: Sequence[Any], params: dict[str, Any], flags: int = 0) -> Any:
    """`op(*args, **params)` as a `Value` or `Tensor`. The result has at least `flags`."""
    recording, watching, _, tracer = current_mode()
    inputs: list[Node | None] = []
    values: list[Any] = []
    on_arrays = False
    for arg in args:
        if type(arg) is float or type(arg) is int:
            inputs.append(None)
            values.append(arg)
            continue
        if not isinstance(arg, Operand):
            arg = graph.operand(arg)
        if tracer is not None:
            arg = tracer.read(arg)
        if isinstance(arg, Operand):
            node = arg.node
            if recording and node.flags & ~flags & NEEDS_GRAD and op.has_rule(len(inputs)):
                flags |= NEEDS_GRAD
            flags |= node.flags & TRACED
            inputs.append(node)
            if type(node) is ArrayNode:
                on_arrays = True
                values.append(node.value if node.frozen else node.recorded())
            else:
                values.append(node.value)
        else:
            # Alone, as the argument of a transform is, a NumPy scalar must keep its dtype.
            on_arrays = on_arrays or shape_of(arg) != () or len(args) == 1
            inputs.append(None)
            values.append(snapshot(arg) if type(arg) is np.ndarray else arg)
    if tracer is not None:
        flags |= TRACED

    if not on_arrays and isinstance(op, Elementwise):
        values = [x if type(x) is float or type(x) is int else float(x) for x in values]
        out = op.on_numbers(*values)
        is_float = type(out) is not bool
    else:
        try:
            if tracer is not None:
                out = tracer.examples.forward(op, values, params)
            elif watching or flags & TRACED:
                with np.errstate(all="ignore"):
                    out = op.forward(*values, **params)
            else:
                out = op.forward(*values, **params)
        except ValueError as error:
            if type(error) is ValueError and len(values) == 2 and op.notation is not None:
                raise _shape_error(op, inputs, values) from error
            raise
        if not isinstance(out, NUMPY_VALUES):
            out = np.asarray(out)
        on_arrays = on_arrays or out.shape != () or out.dtype != np.float64
        is_float = out.dtype.kind == "f"

    if not is_float:  # a comparison or an index has no gradient, and is a node only in a trace
        if not flags & TRACED:
            return out
        flags = TRACED
    result: Any = ArrayNode(out, flags) if on_arrays else graph.Value.constant(float(out), flags)
    if flags or _worth_remembering(op, inputs, recording):
        result.link(op, tuple(inputs), tuple(values), params)
    elif op.remembered:
        result.link(op, (None,) * len(inputs), tuple(values), params)
    if watching:
        anomaly.check_forward(result, op, inputs, values)
    return graph.Tensor.of(result) if on_arrays else result


def _worth_remembering(op: Op, inputs: Sequence[Node | None], recording: bool) -> bool:
    """Whether a constant keeps its record: to lead back to a sigmoid, or to show a name."""
    step, source = op, inputs[0]
    for _ in range(8):  # a longer way back would let a loop keep all its arrays
        if not step.rearranges or source is None or source.op is None:
            break
        if source.op.remembered:
            return True
        step, source = source.op, source.inputs[0]
    named = recording and op is not ops.detach
    return named and any(node is not None and node.label is not None for node in inputs)


def _shape_error(op: Op, inputs: Sequence[Node | None], values: list[Any]) -> ShapeError:
    assert op.notation is not None
    names = [(node is not None and node.label) or name for node, name in zip(inputs, "ab")]  # noqa: B905
    shapes = " and ".join(f"{n} has shape {shape_of(x)}" for n, x in zip(names, values))  # noqa: B905
    if isinstance(op, Elementwise):
        rule = "Counted from the last axis, lengths must be equal or 1"
    else:
        rule = f"The last axis of {names[0]} must be as long as the rows of {names[1]} are many"
    return ShapeError(
        f"cannot compute {op.notation.format(*names)}: {shapes}. {rule}; "
        "transpose or reshape one of them."
    )
