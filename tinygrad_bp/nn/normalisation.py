"""Layers that standardise their input and then scale and shift it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.errors import ShapeError
from tinygrad_bp.graph import Tensor, Variable, operand, replace_value, value_of
from tinygrad_bp.nn.init import require_sizes
from tinygrad_bp.nn.module import Module


class LayerNorm(Module):
    """Standardises each example over its last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = np.float64,
        seed: Any = None,  # as every layer takes; this one draws nothing
    ) -> None:
        self.normalized_shape = shape = tuple(np.ravel(normalized_shape).tolist())
        self.eps = float(eps)
        self.weight = Tensor(np.ones(shape), dtype=dtype) if elementwise_affine else None
        self.bias = Tensor(np.zeros(shape), dtype=dtype) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Any:
        x = operand(x)
        first = x.ndim - len(self.normalized_shape)
        if x.shape[first:] != self.normalized_shape:
            raise ShapeError(
                f"this LayerNorm needs an input whose shape ends in {self.normalized_shape}, "
                f"and got {x.shape}"
            )
        _, centred, variance = _moments(x, tuple(range(first, x.ndim)))
        x = centred * (1 / ops.sqrt(variance + self.eps))
        x = x if self.weight is None else x * self.weight
        return x if self.bias is None else x + self.bias


class BatchNorm(Module):
    """Standardises each feature, along axis 1, over the batch and any further axes.

    Training also updates running estimates of the mean and variance, which `eval()` then uses.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        dtype: Any = np.float64,
        seed: Any = None,  # as every layer takes; this one draws nothing
    ) -> None:
        require_sizes(num_features=num_features)
        self.eps, self.momentum = float(eps), float(momentum)
        ones, zeros = np.ones(num_features), np.zeros(num_features)
        self.weight = Tensor(ones, dtype=dtype) if affine else None
        self.bias = Tensor(zeros, dtype=dtype) if affine else None
        self.running_mean = Tensor(zeros, requires_grad=False, dtype=dtype)
        self.running_var = Tensor(ones, requires_grad=False, dtype=dtype)

    def forward(self, x: Any) -> Any:
        x, features = operand(x), len(self.running_mean)
        if x.shape[1:2] != (features,):
            raise ShapeError(
                f"this BatchNorm needs an input of shape (batch, {features}, ...), not {x.shape}"
            )
        shape = (features, *[1] * (x.ndim - 2))
        if self.training:
            mean, centred, variance = _moments(x, (0, *range(2, x.ndim)))
            self._track(mean, variance, x.size // features)
        else:
            centred = x - ops.reshape(self.running_mean, shape=shape)
            variance = ops.reshape(self.running_var, shape=shape)
        deviation = ops.sqrt(variance + self.eps)
        if self.weight is None:
            return centred * (1 / deviation)
        scale = ops.reshape(self.weight, shape=shape) / deviation
        return centred * scale + ops.reshape(self.bias, shape=shape)

    def _track(self, mean: Any, variance: Any, count: int) -> None:
        if count < 2:
            raise ShapeError(
                "BatchNorm cannot train on a batch of one example, which has no variance. Call "
                "model.eval() to predict, or choose a batch_size that leaves no last batch of one."
            )
        for running, sample, unbiased in (
            (self.running_mean, mean, 1),
            (self.running_var, variance, count / (count - 1)),
        ):
            sample = value_of(sample) if isinstance(sample, Variable) else sample
            sample = self.momentum * unbiased * ops.reshape(sample, shape=running.shape)
            replace_value(running, (1 - self.momentum) * value_of(running) + sample)


BatchNorm1d = BatchNorm2d = BatchNorm


def _moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """The mean, the deviations from it, and the variance."""
    share = 1 / max(math.prod(x.shape[axis] for axis in axes), 1)
    mean = ops.reduce_sum(x, axis=axes, keepdims=True) * share
    centred = x - mean
    return mean, centred, ops.reduce_sum(centred * centred, axis=axes, keepdims=True) * share
