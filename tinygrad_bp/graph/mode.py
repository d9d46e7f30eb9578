"""How ops are being recorded, separately in each thread and asyncio task."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Mode(NamedTuple):
    recording: bool = True  # results keep what their gradients need
    watching: bool = False  # a NaN or an infinity is an error
    mapping: bool = False  # `vmap` is running its function on one example
    tracer: Any = None  # while `jit` traces, the keeper of every read and write of outer state


PLAIN = Mode()
_mode = ContextVar("tinygrad_bp_mode", default=PLAIN)
current_mode = _mode.get


@contextmanager
def mode(**changes: Any) -> Iterator[None]:
    changed = current_mode()._replace(**changes)
    token = _mode.set(PLAIN if changed == PLAIN else changed)
    try:
        yield
    finally:
        _mode.reset(token)


def no_grad() -> AbstractContextManager[None]:
    """Compute without recording gradients, as a `with` block or a decorator."""
    return mode(recording=False)


def detect_anomaly() -> AbstractContextManager[None]:
    """Raise `AnomalyError` at the first NaN or infinity, forward or backward."""
    return mode(watching=True)
