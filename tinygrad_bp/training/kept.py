"""Keeping a traced loop for the next call of `fit`, which saves tracing and fresh memory."""

import gc
from typing import Any
from weakref import WeakSet

from tinygrad_bp.compiler import BatchLoop
from tinygrad_bp.compiler.reach import Opaque
from tinygrad_bp.training.steps import Steps

# A kept loop and its optimizer refer to each other, so they wait for the cycle collector. Those
# with large buffers must not pile up meanwhile.
LARGE = 1_000_000  # numbers
_large: WeakSet["KeptLoops"] = WeakSet()


class KeptLoops(Opaque):
    """Lives on an optimizer, and ends with it."""

    def __init__(self) -> None:
        self.steps: Steps | None = None
        self.loops: dict[str, BatchLoop] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptLoops, ()  # a copy of the optimizer starts with none


def loop_for(steps: Steps, method: str, numbers: int) -> BatchLoop:
    """A loop over one of the `steps`, which works on about so many `numbers`."""
    kept = vars(steps.optimizer).setdefault("_kept_loops", KeptLoops())
    if numbers > LARGE and kept not in _large:
        if _large:
            gc.collect()
        _large.add(kept)
    if kept.steps is None or not kept.steps.same_as(steps):
        kept.steps, kept.loops = steps, {}
    return kept.loops.setdefault(method, BatchLoop(getattr(kept.steps, method)))
