"""Running steps in Python, each of them either completely or not at all."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_bp.errors import AnomalyError
from tinygrad_bp.graph import Variable, replace_value
from tinygrad_bp.training.data import Array, first_not_finite

Step = Callable[..., Any]

NOT_FINITE = "the loss or an updated value turned NaN or infinite"


class Snapshot:
    """The values that some variables had. Nothing is copied until one is written in place."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self._kept = [(x, x.node.recorded()) for x in variables]

    def restore(self) -> None:
        for x, value in self._kept:
            replace_value(x, value)

    def changed_values(self) -> list[Any]:
        return [x.node.value for x, value in self._kept if x.node.value is not value]


@np.errstate(all="ignore")
def whole_step(step: Step, batch: Sequence[Any], variables: Sequence[Any], number: int) -> float:
    """The step's loss. If it fails, is interrupted or gives a NaN, `variables` stay as before.

    A step without variables only measures, and its loss may be anything.
    """
    before = Snapshot(variables)
    try:
        loss = step(*batch)
        loss = loss.item() if isinstance(loss, Variable | np.ndarray) else float(loss)
        if variables and any(
            first_not_finite(x) is not None for x in (loss, *before.changed_values())
        ):
            raise AnomalyError(NOT_FINITE)
    except BaseException as error:
        before.restore()
        if isinstance(error, AnomalyError):
            error.step = number
        raise
    return loss


class EagerLoop:
    """`BatchLoop`'s job, for steps that are not compiled."""

    def __init__(self, step: Step, variables: Sequence[Any]) -> None:
        self._step, self._variables = step, variables

    def run(self, arrays: Sequence[Array], rows: Array, batch_size: int) -> Array:
        losses: list[float] = []
        for epoch in np.atleast_2d(rows):
            for start in range(0, len(epoch), batch_size):
                batch = [array[epoch[start : start + batch_size]] for array in arrays]
                losses.append(whole_step(self._step, batch, self._variables, len(losses)))
        return np.reshape(losses, (*rows.shape[:-1], -1))
