"""The order in which each epoch visits the examples."""

from typing import Any

import numpy as np

from tinygrad_bp.compiler import shuffled
from tinygrad_bp.training.data import Array


class Order:
    """An epoch's order depends only on the seed and the epoch's number.

    So a run gives the same result however it is cut into calls, stopped and resumed.
    """

    def __init__(self, count: int, shuffle: bool, seed: Any, stream: int = 0) -> None:
        self._count, self._shuffle = count, shuffle
        self._start = int(np.random.default_rng(seed).integers(2**62, size=stream + 1)[stream])

    def rows(self, first_epoch: int, epochs: int) -> Array:
        """The row numbers, of shape (epochs, count)."""
        if self._shuffle:
            return shuffled(self._count, epochs, self._start + first_epoch * self._count)
        return np.tile(np.arange(self._count, dtype=np.int64), (epochs, 1))
