"""The steps that a model, its cost and its optimizer take together."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygrad_bp.errors import GraphError
from tinygrad_bp.graph import Tensor, Variable, no_grad
from tinygrad_bp.nn import Module
from tinygrad_bp.optim import Optimizer, clip_grad_norm


class Steps:
    """Ordinary eager code, which is also what gets compiled: it changes no Python attribute."""

    def __init__(self, model: Any, cost: Any, optimizer: Any, max_grad_norm: float | None) -> None:
        if not isinstance(optimizer, Optimizer) or not callable(model) or not callable(cost):
            raise TypeError(
                "the arguments are fit(model, cost, x, y, optimizer, epochs=...), with a cost "
                "function such as bp.squared_error and an optimizer such as "
                "optim.SGD(model.parameters(), lr=0.1)"
            )
        self.model, self.cost, self.optimizer = model, cost, optimizer
        self.max_grad_norm = max_grad_norm
        trained = set(optimizer.params)
        self._untrained = [x for x in self.held() if x.requires_grad and x not in trained]

    def train(self, x: Any, y: Any) -> Any:
        loss = self.differentiate(x, y)
        self.update()
        return loss

    def differentiate(self, x: Any, y: Any) -> Any:
        self.optimizer.zero_grad()
        loss = self.cost(self.model(x), y)
        if not isinstance(loss, Variable):
            raise GraphError(
                f"the cost returned a {type(loss).__name__}, which has no gradient. Return the "
                "Tensor or Value itself, without .item() or .data."
            )
        loss.backward()
        for parameter in self._untrained:
            parameter.grad = None
        return loss

    def update(self) -> None:
        if self.max_grad_norm is not None:
            clip_grad_norm(self.optimizer.params, self.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()  # so that compiled code need not store the gradients at all

    def evaluate(self, x: Any, y: Any) -> Any:
        with no_grad():
            return self.cost(self.model(x), y)

    def same_as(self, other: "Steps") -> bool:
        def parts(steps: Steps) -> list[int]:
            return [id(x) for x in (steps.model, steps.cost, steps.optimizer, *steps._untrained)]

        return parts(self) == parts(other) and self.max_grad_norm == other.max_grad_norm

    def held(self) -> list[Any]:
        """The parameters and buffers of the model, and of the cost if that is a module."""
        return [x for root in self._roots() for _, x in root.named_variables()]

    def variables(self) -> list[Any]:
        """All that a training step can change, each once."""
        state = [x for _, x in self.optimizer.named_variables()]
        return list({id(x): x for x in (*self.optimizer.params, *self.held(), *state)}.values())

    def dtype(self) -> type:
        """float32 if that is what all arrays of parameters hold."""
        arrays = [x for x in (*self.optimizer.params, *self._untrained) if isinstance(x, Tensor)]
        return np.float32 if {x.dtype.char for x in arrays} == {"f"} else np.float64

    def modules(self) -> list[Module]:
        return [module for root in self._roots() for module in root.modules()]

    @contextmanager
    def switched(self, training: bool) -> Iterator[None]:
        """In training or evaluation mode. A layer that its model keeps in `eval()` stays there."""
        before = []
        for root in self._roots():
            if not (training and root.training):
                before += [(module, module.training) for module in root.modules()]
        for module, _ in before:
            module.training = training
        try:
            yield
        finally:
            for module, mode in before:
                module.training = mode

    def _roots(self) -> list[Module]:
        # A bound method, such as `model.encode`, stands for its module.
        owners = [getattr(part, "__self__", part) for part in (self.model, self.cost)]
        return [owner for owner in owners if isinstance(owner, Module)]
