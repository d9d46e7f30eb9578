"""Passes over a data set, cut into calls that are short enough for Ctrl-C and a progress bar."""

from collections.abc import Callable
from time import perf_counter
from weakref import WeakKeyDictionary

import numpy as np

from tinygrad_bp.compiler import BatchLoop
from tinygrad_bp.errors import AnomalyError, TraceError
from tinygrad_bp.training.data import Array
from tinygrad_bp.training.eager import EagerLoop

SECONDS_PER_CALL = 0.15
MAX_ROWS_PER_CALL = 2**18  # keeps the row numbers and losses of many short epochs in the cache

# The steps in one call, by loop and batch shape, so that a second `fit` starts at full pace.
_PACES: WeakKeyDictionary[BatchLoop | EagerLoop, dict[tuple[int, ...], int]] = WeakKeyDictionary()


class Passes:
    """Runs a step on each batch of `arrays`: by `loop`, or by `eager` if that cannot trace it."""

    def __init__(
        self,
        loop: BatchLoop | EagerLoop,
        eager: EagerLoop,
        arrays: tuple[Array, Array],
        batch_size: int,
        untraceable: Callable[[TraceError], None],
    ) -> None:
        self._loop, self._eager = loop, eager
        self._arrays, self._untraceable = arrays, untraceable
        self._count = len(arrays[0])
        self._batch_size = batch_size
        starts = np.arange(0, self._count, self._batch_size)
        self._shares = np.diff(starts, append=self._count) / self._count
        self.steps = len(starts)
        self._batch_shape = (batch_size, *arrays[0].shape[1:])
        self._paces = _PACES.setdefault(loop, {})

    @property
    def _steps_per_call(self) -> int:
        return self._paces.get(self._batch_shape, 1)

    @property
    def epochs_per_call(self) -> int:
        return max(min(self._steps_per_call // self.steps, MAX_ROWS_PER_CALL // self._count), 1)

    def eagerly(self) -> "Passes":
        return Passes(self._eager, self._eager, self._arrays, self._batch_size, self._untraceable)

    def run(self, rows: Array, report: Callable[[float], None] = lambda _: None) -> list[float]:
        """The mean loss of each epoch in `rows`. `report` hears how far into a long epoch it is."""
        if len(rows) > 1 or self._steps_per_call >= self.steps:
            losses = self._call(rows, 0)
        else:
            losses, done = np.empty((1, self.steps)), 0
            while done < self.steps:
                end = done + self._steps_per_call
                part = rows[:, done * self._batch_size : end * self._batch_size]
                losses[:, done:end] = self._call(part, done)
                done = min(end, self.steps)
                report(done / self.steps)
        return np.einsum("es,s->e", losses, self._shares).tolist()

    def _call(self, rows: Array, steps_before: int) -> Array:
        started = perf_counter()
        try:
            losses = self._loop.run(self._arrays, rows, self._batch_size)
        except AnomalyError as error:
            error.step += steps_before
            raise
        except TraceError as error:
            if self._loop is self._eager:
                raise
            self._untraceable(error)
            self._loop, self._paces = self._eager, {}
            return self._call(rows, steps_before)
        seconds = max(perf_counter() - started, 1e-6)
        self._paces[self._batch_shape] = max(int(losses.size * SECONDS_PER_CALL / seconds), 1)
        return losses
