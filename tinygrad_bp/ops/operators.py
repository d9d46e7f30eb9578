"""Python's operators as primitives, for nodes and symbols alike."""

from collections.abc import Callable
from typing import Any

from tinygrad_bp.ops import arithmetic, logic, product
from tinygrad_bp.ops.op import Op, Operand

NO_PARAMS: dict[str, Any] = {}


def _unary(op: Op) -> Callable[[Any], Any]:
    return lambda self: self.apply(op, (self,), NO_PARAMS)


def _binary(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.apply(op, (self, other), NO_PARAMS)


def _reflected(op: Op) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.apply(op, (other, self), NO_PARAMS)


class Operators(Operand):
    __slots__ = ()

    __add__, __radd__ = _binary(arithmetic.add), _reflected(arithmetic.add)
    __sub__, __rsub__ = _binary(arithmetic.subtract), _reflected(arithmetic.subtract)
    __mul__, __rmul__ = _binary(arithmetic.multiply), _reflected(arithmetic.multiply)
    __truediv__, __rtruediv__ = _binary(arithmetic.divide), _reflected(arithmetic.divide)
    __pow__, __rpow__ = _binary(arithmetic.power), _reflected(arithmetic.power)
    __matmul__, __rmatmul__ = _binary(product.matmul), _reflected(product.matmul)
    __neg__, __pos__ = _unary(arithmetic.negative), _unary(arithmetic.identity)
    __abs__ = _unary(arithmetic.absolute)

    __lt__, __le__ = _binary(logic.less), _binary(logic.less_equal)
    __gt__, __ge__ = _binary(logic.greater), _binary(logic.greater_equal)

    def __eq__(self, other: Any) -> Any:
        return self._compare(logic.equal, other)

    def __ne__(self, other: Any) -> Any:
        return self._compare(logic.not_equal, other)

    __hash__ = object.__hash__  # == compares values; sets and dicts go by identity

    def _compare(self, op: Op, other: Any) -> Any:
        if other is None or other is Ellipsis or isinstance(other, str):
            return NotImplemented
        return self.apply(op, (self, other), NO_PARAMS)
