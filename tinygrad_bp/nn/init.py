"""The values that layers start with."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from tinygrad_bp.graph import Tensor


def random_weights(shape: tuple[int, ...], fan_in: int, dtype: Any, seed: Any) -> Tensor:
    """Uniform with variance 1 / fan_in. `examples/initialisation.py` measures the choices."""
    return uniform(shape, math.sqrt(3 / fan_in), dtype, seed)


def uniform(shape: tuple[int, ...], bound: float, dtype: Any, seed: Any) -> Tensor:
    return Tensor(np.random.default_rng(seed).uniform(-bound, bound, shape), dtype=dtype)


def require_sizes(least: int = 1, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {size!r}")
