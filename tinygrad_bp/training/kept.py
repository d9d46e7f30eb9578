"""Keeping a traced loop for the next call of `fit`, which saves some milliseconds of tracing."""

from typing import Any

from tinygrad_bp.compiler import BatchLoop
from tinygrad_bp.compiler.reach import Opaque
from tinygrad_bp.training.steps import Steps

# A kept loop and its optimizer refer to each other, so they wait for the cycle collector. That is
# harmless for small buffers, and with large ones the tracing does not show.
MAX_NUMBERS = 1_000_000


class KeptLoops(Opaque):
    """Lives on an optimizer, and ends with it."""

    def __init__(self) -> None:
        self.steps: Steps | None = None
        self.loops: dict[str, BatchLoop] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptLoops, ()  # a copy of the optimizer starts with none


def loop_for(steps: Steps, method: str, numbers: int) -> BatchLoop:
    """A loop over one of the `steps`, which works on about so many `numbers`."""
    if numbers > MAX_NUMBERS:
        return BatchLoop(getattr(steps, method))
    kept = vars(steps.optimizer).setdefault("_kept_loops", KeptLoops())
    if kept.steps is None or not kept.steps.same_as(steps):
        kept.steps, kept.loops = steps, {}
    return kept.loops.setdefault(method, BatchLoop(getattr(kept.steps, method)))
