"""Sliding one vector along another, without the memory that a matrix of windows would take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp.ops.indexing import embed
from tinygrad_bp.ops.linear import reshape
from tinygrad_bp.ops.op import Op
from tinygrad_bp.ops.product import matmul
from tinygrad_bp.ops.scans import backwards
from tinygrad_bp.ops.windows import windows


def zero_padded(x: Any, before: int, after: int) -> Any:
    *stack, length = x.shape
    key = (..., slice(before, before + length))
    return embed(x, key=key, shape=(*stack, before + length + after)) if before or after else x


def _signal_rule(g: Any, out: Any, signal: Any, kernel: Any) -> Any:
    longer, shorter = (g, kernel) if g.shape[0] >= kernel.shape[0] else (kernel, g)
    margin = shorter.shape[0] - 1
    return slide(zero_padded(longer, margin, margin), backwards(shorter))


def _batch(batched: Sequence[bool], signal: Any, kernel: Any) -> Any:
    every = windows(signal, size=kernel.shape[-1:], step=(1,), dilation=(1,))
    result = matmul(every, reshape(kernel, shape=(*kernel.shape, 1)))
    return reshape(result, shape=result.shape[:-1])


# The kernel's dot product with each stretch of the signal that is as long as it.
slide: Op = Op(
    "slide",
    lambda signal, kernel: np.correlate(signal, kernel, "valid"),
    _signal_rule,
    lambda g, out, signal, kernel: slide(signal, g),
    batch=_batch,
)
