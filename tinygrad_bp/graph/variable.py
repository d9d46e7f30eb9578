"""What `Value` and `Tensor` share: `data`, `grad`, `backward`, and the ways out of the graph."""

from typing import Any, Self

import numpy as np

from tinygrad_bp import graph, ops
from tinygrad_bp.errors import GraphError, ShapeError, TraceError, UnsupportedError
from tinygrad_bp.graph.backward import conform, gradients
from tinygrad_bp.graph.dispatch import NumPyMethods
from tinygrad_bp.graph.mode import current_mode
from tinygrad_bp.graph.node import NEEDS_GRAD, TRACED
from tinygrad_bp.graph.record import record
from tinygrad_bp.ops import shape_of

BACKWARD_PASSES = [0]  # counted so that an optimizer can tell that gradients were added to


class Variable(NumPyMethods):
    """A `Value` or a `Tensor`."""

    __slots__ = ()

    apply: Any = staticmethod(record)

    @property
    def data(self) -> Any:
        """The value. Under `jit` and `vmap` it is a traced constant, which acts like one."""
        if tracer := current_mode().tracer:
            return tracer.data(self)
        return self.detach() if self.node.flags & TRACED else self._get_data()

    @data.setter
    def data(self, data: Any) -> None:
        if tracer := current_mode().tracer:
            tracer.set_data(self, data)
        else:
            self._set_data(_plain(data, "data"))

    @property
    def grad(self) -> Any:
        """The gradient that `backward` left here."""
        tracer = current_mode().tracer
        return tracer.grad(self) if tracer else self._get_grad()

    @grad.setter
    def grad(self, grad: Any) -> None:
        if tracer := current_mode().tracer:
            tracer.set_grad(self, grad)
        else:
            self._set_grad(None if grad is None else _plain(grad, "grad"))

    @property
    def requires_grad(self) -> bool:
        return bool(self.node.flags & NEEDS_GRAD)

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if required == self.requires_grad:
            return
        if self.traced:
            raise TraceError(
                "requires_grad cannot be set under jit or vmap. Set it outside, or make a new "
                "leaf: bp.Tensor(x)."
            )
        if self.node.op is not None and self.node.flags:
            raise GraphError("only a leaf's requires_grad can be set; use .detach() on a result")
        self.node.op, self.node.flags = None, NEEDS_GRAD if required else 0

    def backward(self, seed: Any = None) -> None:
        """Give every node behind this one its `.grad`. Leaves add to what they already have."""
        tracer = current_mode().tracer
        node = (tracer.read(self) if tracer else self).node
        if not node.flags & NEEDS_GRAD:
            raise GraphError(
                "backward() found nothing to differentiate: this result was computed under "
                "no_grad, from constants alone, or by a compiled step with its own backward pass"
            )
        seed = self._checked_seed(seed)
        if tracer:
            with graph.no_grad():
                tracer.receive(gradients(node, seed, on_nodes=True))
        elif node.flags & TRACED:
            raise TraceError("backward() cannot run inside vmap; use bp.vmap(bp.grad(f))")
        else:
            BACKWARD_PASSES[0] += 1
            for source, gradient in gradients(node, seed).items():
                source.receive(gradient)

    def _checked_seed(self, seed: Any) -> Any:
        if seed is None:
            if self.size == 1:
                return None
            raise ShapeError(
                f"backward() needs one number, and this result has shape {self.shape}. Reduce it "
                "first, as in loss.sum().backward(), or pass its gradient: backward(seed)."
            )
        seed = graph.operand(seed)
        seed = seed.data if isinstance(seed, Variable) else seed
        if shape_of(seed) != self.shape:
            raise ShapeError(f"the seed has shape {shape_of(seed)}; it must have {self.shape}")
        return conform(seed if isinstance(seed, Variable) else np.array(seed), self.node.value)

    def detach(self) -> Self:
        """The same value, as a constant."""
        return ops.detach(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.node.value)

    @property
    def dtype(self) -> np.dtype[Any]:
        return ops.dtype_of(self.node.value)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return getattr(self.node.value, "size", 1)

    @property
    def traced(self) -> bool:
        """Whether the value is only an example, on which `jit` or `vmap` is recording."""
        return bool(self.node.flags & TRACED) or current_mode().tracer is not None

    @property
    def tracked(self) -> bool:
        """Whether taking the bare value out would lose a gradient."""
        return self.requires_grad and current_mode().recording

    def concrete(self, use: str) -> Any:
        """The raw value, for a `use` that a trace cannot record. Do not write to it."""
        if self.traced:
            raise TraceError(
                f"{use} needs an actual number, but under jit and vmap the value differs from call "
                "to call. Choose by value with np.where(condition, a, b), and return what you want "
                "to print or keep."
            )
        return self.node.value

    def item(self) -> Any:
        return np.asarray(self.concrete(".item()")).item()

    def tolist(self) -> Any:
        return np.asarray(self.concrete(".tolist()")).tolist()

    def __bool__(self) -> bool:
        return bool(self.concrete("a Python `if`, `while`, `and`, `or`, `max` or `min`"))

    def __float__(self) -> float:
        value = self.concrete("float(), the math module or a write into a NumPy array")
        if self.tracked:
            raise UnsupportedError(
                "float(x) would cut the graph, and so would math.sin(x) or writing x into a NumPy "
                "array. Keep the gradient with NumPy's functions (np.sin(x), np.stack([...])), or "
                "take the bare number with x.item() or x.data."
            )
        return float(np.asarray(value).item())

    def __int__(self) -> int:
        return int(np.asarray(self.concrete("int()")).item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, spec: str) -> str:
        value = self.concrete("formatting as text")
        return format(np.asarray(value).item(), spec) if spec else str(self)

    def __str__(self) -> str:
        self.concrete("printing")
        return repr(self)

    def _get_data(self) -> Any:
        raise NotImplementedError

    def _set_data(self, data: Any) -> None:
        raise NotImplementedError

    def _get_grad(self) -> Any:
        raise NotImplementedError

    def _set_grad(self, grad: Any) -> None:
        raise NotImplementedError


def _plain(x: Any, field: str) -> Any:
    x = graph.operand(x)
    return x.concrete(f"setting .{field}") if isinstance(x, Variable) else x
