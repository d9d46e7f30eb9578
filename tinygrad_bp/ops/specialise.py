"""Plain Python functions generated from an op's declaration, for the eager backward pass."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from tinygrad_bp.ops.arithmetic import add, chain, divide, multiply, negative, subtract, times
from tinygrad_bp.ops.elementwise import Elementwise
from tinygrad_bp.ops.expression import GRADIENT, INPUTS, OUT, Expression, steps
from tinygrad_bp.ops.logic import greater, less
from tinygrad_bp.ops.op import Rule

# `chain` becomes a bare product here: a caller that finds a NaN asks the general rule.
_OPERATORS = {add, subtract, multiply, divide, negative, chain, less, greater}


class Specialised:
    """One elementwise op's rules, traced once and turned into straight-line code."""

    def __init__(self, op: Elementwise) -> None:
        self.op = op
        self.inputs = INPUTS[: len(op.rules)]
        self.slopes = cache(self._slopes)
        self.on_arrays = cache(self._on_arrays)

    def _slopes(self, arity: int) -> list[tuple[Any, ...]]:
        slopes = [rule and rule(OUT, *INPUTS[:arity]) for rule in self.op.rules]
        return [slope if isinstance(slope, tuple) else (slope,) for slope in slopes]

    def _gradient(self, index: int) -> Any:
        gradient = GRADIENT
        for factor in self.slopes(len(self.inputs))[index]:
            gradient = times(gradient, _inline(factor))
        return gradient

    def _on_arrays(self, index: int) -> Rule:
        """`f(g, out, *inputs)`: the gradient of one input."""
        formula = getattr(self.op, "formula", OUT)
        gradient = self._gradient(index)
        return python_function(
            (GRADIENT, OUT, *self.inputs), [gradient], known={formula: OUT}, bare_products=True
        )

    @cached_property
    def on_floats(self) -> tuple[Rule | None, ...]:
        """`dx, dy = f(g, out, x, y)`, for where x alone, y alone, and both need a gradient."""
        known = {getattr(self.op, "formula", OUT): OUT}
        return tuple(
            python_function(
                (GRADIENT, OUT, *INPUTS[:2]),
                [self._gradient(index) if index in wanted else 0.0 for index in (0, 1)],
                known=known,
                on_floats=True,
                bare_products=True,
            )
            if all(map(self.op.has_rule, wanted))
            else None
            for wanted in ((0,), (1,), (0, 1))
        )


def _inline(factor: Any) -> Any:
    """A composite's derivative as its body, which can then reuse the recorded output."""
    return getattr(getattr(factor, "op", None), "formula", factor)


def python_function(
    arguments: Sequence[Expression],
    results: Sequence[Any],
    *,
    known: dict[Expression, Expression] | None = None,
    on_floats: bool = False,
    bare_products: bool = False,
) -> Rule:
    """Formulas as one function. `known` maps a formula to the argument that has its value."""
    names = {argument: f"x{number}" for number, argument in enumerate(arguments)}
    header = f"def generated({', '.join(names.values())}):"
    names |= {formula: names[argument] for formula, argument in (known or {}).items()}
    order = steps(results, names)
    uses = Counter(id(x) for step in order for x in step.inputs) + Counter(map(id, results))
    scope: dict[str, Any] = {"inf": float("inf"), "nan": float("nan")}
    lines = []

    def text(x: Any) -> str:
        return names[x] if isinstance(x, Expression) else f"({x!r})"

    for number, step in enumerate(order):
        op, parts = step.op, list(map(text, step.inputs))
        assert isinstance(op, Elementwise)
        if op in _OPERATORS and op.notation and (bare_products or op is not chain):
            code = f"({op.notation.format(*parts)})"
        else:
            scope[f"f{number}"] = (op.scalar or op.on_numbers) if on_floats else op.forward
            code = f"f{number}({', '.join(parts)})"
        # A temporary without a name is one that NumPy may overwrite in place.
        if uses[id(step)] == 1 and len(code) < 200:
            names[step] = code
        else:
            names[step] = f"t{number}"
            lines.append(f"t{number} = {code}")
    lines.append(f"return {', '.join(map(text, results))}")
    exec("\n    ".join([header, *lines]), scope)
    return scope["generated"]
