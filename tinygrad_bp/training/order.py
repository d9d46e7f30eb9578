"""The order in which each epoch visits the examples."""

from typing import Any

import numpy as np

from tinygrad_bp.training.data import Array

BLOCK = 2**14  # rows that are shuffled in one go; starting a generator costs as much as 2,000


class Order:
    """An epoch's order depends only on the seed and the epoch's number.

    So a run gives the same result however it is cut into calls, stopped and resumed.
    """

    def __init__(self, count: int, shuffle: bool, seed: Any, stream: int = 0) -> None:
        self._in_turn = np.arange(count, dtype=np.int64)
        self._shuffle = shuffle and count > 1
        self._key = [int(np.random.default_rng(seed).integers(2**63)), stream]
        self._epochs_per_block = max(BLOCK // max(count, 1), 1)
        self._latest: tuple[int, Array] = (-1, self._in_turn)

    def rows(self, first_epoch: int, epochs: int) -> Array:
        """The row numbers, of shape (epochs, count)."""
        if not self._shuffle:
            return np.tile(self._in_turn, (epochs, 1))
        first, skipped = divmod(first_epoch, self._epochs_per_block)
        last = (first_epoch + epochs - 1) // self._epochs_per_block
        blocks = [self._block(number) for number in range(first, last + 1)]
        return (blocks[0] if first == last else np.concatenate(blocks))[skipped : skipped + epochs]

    def _block(self, number: int) -> Array:
        if self._latest[0] != number:
            # Sorting random numbers that end in the row's number beats NumPy's shuffle twice over.
            shape = (self._epochs_per_block, len(self._in_turn))
            rows = np.random.PCG64([*self._key, number]).random_raw(shape).view(np.int64)
            low_bits = (1 << len(self._in_turn).bit_length()) - 1
            rows &= ~low_bits
            rows |= self._in_turn
            rows.sort()
            rows &= low_bits
            self._latest = number, rows
        return self._latest[1]
