"""The checks that `detect_anomaly` turns on."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad_bp.errors import AnomalyError, TraceError
from tinygrad_bp.graph.mode import current_mode
from tinygrad_bp.graph.node import Node
from tinygrad_bp.ops import Op, Operand, shape_of

_LIBRARIES = (str(Path(__file__).parents[1] / "_")[:-1], str(Path(np.__file__).parent))


def users_line() -> str:
    """The innermost line on the stack that is neither this library's nor NumPy's."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    assert frame is not None
    where = inspect.getframeinfo(frame)
    code = f": {where.code_context[0].strip()}" if where.code_context else ""
    return f"{where.filename}, line {where.lineno}{code}"


def check_forward(node: Node, op: Op, inputs: Sequence[Node | None], values: Sequence[Any]) -> None:
    if current_mode().tracer:
        raise TraceError("compiled code cannot watch for anomalies; use detect_anomaly outside jit")
    node._origin = users_line()
    if not np.isfinite(node.value).all():
        raise AnomalyError(
            f"{op.name} gave {_kind(node.value)} in the forward pass, from "
            f"{_describe(inputs, values)}, at {node._origin}"
        )


def check_backward(node: Node, gradients: Sequence[Any]) -> None:
    for gradient in gradients:
        if getattr(gradient, "traced", False):
            continue
        gradient = gradient.node.value if isinstance(gradient, Operand) else gradient
        if not np.isfinite(gradient).all():
            unknown = "a line outside detect_anomaly; move the forward pass inside"
            raise AnomalyError(
                f"the gradient of {node.op} gave {_kind(gradient)} in the backward pass, for "
                f"{_describe(node.inputs, node.values)}, recorded at "
                f"{getattr(node, '_origin', unknown)}"
            )


def _kind(value: Any) -> str:
    return "NaN" if np.isnan(value).any() else "infinity"


def _describe(inputs: Sequence[Node | None], values: Sequence[Any]) -> str:
    parts = []
    for node, value in zip(inputs[:3], values, strict=False):
        if np.size(value) > 1:
            text = f"an array of shape {shape_of(value)} in [{value.min():g}, {value.max():g}]"
        else:
            text = str(value)
        parts.append(f"{node.label} = {text}" if node is not None and node.label else text)
    return " and ".join(parts)
