"""Training and validation in one process."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.errors import AnomalyError, TraceError
from tinygrad_bp.training.data import Array
from tinygrad_bp.training.eager import EagerLoop
from tinygrad_bp.training.kept import loop_for
from tinygrad_bp.training.passes import Passes
from tinygrad_bp.training.steps import Steps

Data = tuple[Array, Array]
Report = Callable[[float], None]


class Trainer:
    """What `fit` asks of one process. `parallel.Rank` gives the same answers for many."""

    rank = 0

    def __init__(self) -> None:
        self._warned = False

    def prepare(
        self, steps: Steps, data: Data, held_out: Data | None, plan: dict[str, Any]
    ) -> None:
        require_examples(len(data[0]), len(held_out[0]) if held_out else None)
        self.steps, self.variables, self._plan = steps, steps.variables(), plan
        self._training = self._passes("train", data, self.variables)
        self.steps_per_epoch = self._training.steps
        self._prepare_validation(held_out)

    def epochs_per_call(self) -> int:
        return self._training.epochs_per_call

    def train(self, rows: Array, report: Report) -> list[float]:
        """The mean loss of each epoch in `rows`."""
        return self._training.run(rows, report)

    def validate(self) -> float:
        with self.steps.switched(training=False):
            try:
                return self._validation.run(self._held_out_rows)[0]
            except AnomalyError:  # native loops stop at an infinite loss, which is only news here
                return self._validation.eagerly().run(self._held_out_rows)[0]

    def after_callback(self, stop: bool | None) -> bool:
        """Whether to stop, given the callback's wish; None where there is no callback."""
        return bool(stop)

    def finish(self, error: BaseException | None) -> None:
        """Called once, however training ends."""

    def _prepare_validation(self, held_out: Data | None) -> None:
        self._held_out_rows = np.arange(len(held_out[0]) if held_out else 0, dtype=np.int64)[None]
        if held_out and len(held_out[0]):
            self._validation = self._passes("evaluate", held_out, [])

    def _passes(self, method: str, data: Data, changing: list[Any]) -> Passes:
        batch_size = min(self._plan["batch_size"] or len(data[0]), len(data[0]))
        eager = EagerLoop(getattr(self.steps, method), changing)
        numbers = sum(x.size for x in self.variables) + data[0][:batch_size].size
        loop = loop_for(self.steps, method, numbers) if self._plan["compiled"] else eager
        return Passes(loop, eager, data, batch_size, self._untraceable)

    def _untraceable(self, error: TraceError) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"fit cannot compile this model, so it trains eagerly, which is slower: {error}",
                RuntimeWarning,
                stacklevel=library_depth(),
            )


def library_depth() -> int:
    """The `stacklevel` at which the caller's warning points to the user's line."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    return level


def require_examples(training: int, validation: int | None) -> None:
    if not training or validation == 0:
        raise ValueError(f"the {'validation' if training else 'training'} data has no examples")
