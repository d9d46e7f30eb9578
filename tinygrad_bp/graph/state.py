"""Reading and replacing parameters without the copies that `.data` and `.grad` may make.

Optimizers and layers with buffers use these. The same code then runs eagerly, on raw values, and
under `jit`, on traced constants. Never write into what they return.
"""

from typing import Any

from tinygrad_bp.graph.mode import current_mode
from tinygrad_bp.graph.storage import ArrayNode


def value_of(x: Any) -> Any:
    return x.data if x.traced else x.node.value


def gradient_of(x: Any) -> Any:
    return x.grad if current_mode().tracer else x.node.gradient


def replace_value(x: Any, value: Any) -> None:
    """Like `x.data[...] = value`, for a value of the same shape that nobody else holds."""
    if tracer := current_mode().tracer:
        tracer.set_data(x, value, in_place=True)
    elif type(x.node) is ArrayNode and hasattr(value, "flags") and not hasattr(value, "node"):
        x.node.take(value)
    else:
        x.data = value
