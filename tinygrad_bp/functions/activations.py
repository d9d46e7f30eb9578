"""Activations. None has a derivative rule: its gradient comes from the primitives in its body."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_bp import ops
from tinygrad_bp.graph import group, implements, operand
from tinygrad_bp.ops import Composite, chain, erfc, exp, log1p, where

SIGMOID = Composite("sigmoid", lambda x: 1 / (1 + exp(-x)), display=lambda out, x: out * (1 - out))
SIGMOID.remembered = True  # so that its cross-entropy can reach the logits, also under no_grad


def softplus_excess(x: Any) -> Any:
    """softplus(x) - max(x, 0). Each branch is exact, so the kink of |x| never shows."""
    return log1p(exp(where(x > 0, -x, x)))


SOFTPLUS = Composite(
    "softplus",
    lambda x: where(x > 0, x, 0) + softplus_excess(x),
    display=lambda out, x: SIGMOID(x),
)


def normal_cdf(x: Any) -> Any:
    return 0.5 * erfc(x * -math.sqrt(0.5))


# `chain` makes the value at -inf 0. The tanh form is a sigmoid, which keeps its accuracy far out.
GELU = Composite("gelu", lambda x: chain(x, normal_cdf(x)))
GELU_TANH = Composite(
    "gelu_tanh", lambda x: chain(x, SIGMOID(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)))
)


@implements("sigmoid", "expit")
def sigmoid(x: Any) -> Any:
    """1 / (1 + e⁻ˣ)."""
    return SIGMOID(operand(x))


def tanh(x: Any) -> Any:
    return ops.tanh(operand(x))


@implements("relu")
def relu(x: Any) -> Any:
    """max(x, 0), with slope 0 at 0."""
    return ops.relu(operand(x))


@implements("softplus")
def softplus(x: Any) -> Any:
    """log(1 + eˣ)."""
    return SOFTPLUS(operand(x))


@implements("gelu")
def gelu(x: Any, approximate: bool = False) -> Any:
    """x Φ(x), where Φ is the normal distribution function or, with `approximate`, its tanh form."""
    if approximate not in (False, True):
        raise ValueError(f"approximate must be True (the tanh form) or False, not {approximate!r}")
    return (GELU_TANH if approximate else GELU)(operand(x))


@implements("softmax")
@group
def softmax(x: Any, axis: Any = -1) -> Any:
    shifted, _, axes = _shifted(x, axis)
    weights = exp(shifted)
    return weights / ops.reduce_sum(weights, axis=axes, keepdims=True)


@implements("log_softmax")
@group
def log_softmax(x: Any, axis: Any = -1) -> Any:
    shifted, _, axes = _shifted(x, axis)
    return shifted - _LOG(ops.reduce_sum(exp(shifted), axis=axes, keepdims=True))


@group
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log Σ eˣ, without overflow."""
    shifted, peak, axes = _shifted(x, axis)
    total = _LOG(ops.reduce_sum(exp(shifted), axis=axes, keepdims=keepdims))
    return total + (peak if keepdims else ops.reshape(peak, shape=total.shape))


# A row that is masked with -inf throughout has the sum 0, which is no cause for a warning.
_LOG = Composite("log", lambda x: ops.log(x))
_FINITE_OR_ZERO = Composite("finite_or_zero", lambda x: where(ops.isfinite(x), x, 0))


def _shifted(x: Any, axis: Any) -> tuple[Any, Any, tuple[int, ...]]:
    """`x` minus its largest entry. The shift cancels in the result, so it is a constant."""
    x = operand(x)
    x = x if isinstance(x, ops.Operand) else np.asarray(x, np.result_type(x, 0.0))
    axes = (
        tuple(range(x.ndim)) if axis is None or not x.ndim else normalize_axis_tuple(axis, x.ndim)
    )
    axes = tuple(sorted(axes))
    if x.size:
        peak = _FINITE_OR_ZERO(ops.reduce_max(ops.detach(x), axis=axes, keepdims=True))
    else:
        peak = np.zeros([1 if i in axes else n for i, n in enumerate(x.shape)], x.dtype)
    return x - peak, peak, axes
