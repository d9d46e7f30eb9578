"""`gradcheck`: autodiff against finite differences, for the rules of a custom op."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.check.arguments import OUTSIDE_DOMAIN, Arguments
from tinygrad_bp.check.diagnosis.constants import Constants, ratio
from tinygrad_bp.check.differences import MARGIN, Estimate, derivative
from tinygrad_bp.check.findings import told_apart, worst_place
from tinygrad_bp.check.report import Claim, Report
from tinygrad_bp.check.wording import listed
from tinygrad_bp.errors import ShapeError, UnsupportedError
from tinygrad_bp.graph import Variable, gradients, no_grad, operand
from tinygrad_bp.graph.mode import mode
from tinygrad_bp.ops import dtype_of

RELATIVE, RELATIVE_SINGLE = 1e-6, 1e-4
MOST_OUTPUTS, MIXTURES = 64, 3  # more outputs than this are checked in a few random mixtures
MOST_ENTRIES, FEWEST_ENTRIES, WORK = 256, 8, 500_000  # entries times the size of one call
DIRECTIONS = 3  # along which all entries of a large input move at once


class Probe(NamedTuple):
    """One direction in which an input moves, and both slopes of each checked output along it."""

    place: tuple[int, ...] | None  # None for a random direction
    autodiff: Any
    estimate: Estimate


def gradcheck(f: Callable[..., Any], *args: Any) -> Report:
    """Check the gradients of `f(*args)` against finite differences, with one claim for each float
    argument. Arguments and results may be arrays, and nested in lists, tuples and dicts.
    """
    if not callable(f):
        raise UnsupportedError("gradcheck needs a function and its arguments: gradcheck(f, x)")
    arguments = Arguments(f, args)
    numeric = {n: leaf for n, leaf in enumerate(arguments.leaves) if leaf.is_numeric}
    checked = {n: leaf for n, leaf in numeric.items() if leaf.is_float} or numeric
    if not checked:
        raise UnsupportedError("gradcheck needs numbers or arrays to try f at: gradcheck(f, x)")
    with np.errstate(all="ignore"):
        test = _Test(f, arguments, {n: leaf.as_float64() for n, leaf in checked.items()})
        claims = [test.claim(number) for number in checked]
    whole = listed([leaf.name for number, leaf in numeric.items() if number not in checked])
    return Report(claims, [f"Not checked, being of whole numbers: {whole}."] * bool(whole))


class _Test:
    def __init__(self, f: Callable[..., Any], arguments: Arguments, point: dict[int, Any]) -> None:
        self.f, self.arguments, self.point = f, arguments, point
        self.rng = np.random.default_rng(0)
        variables = arguments.variables(point)
        nodes = {number: variable.node for number, variable in variables.items()}
        with mode(recording=True):
            outputs = self._outputs(variables)
        self.values = self._values(point)
        if not np.array_equal(self.values, self._values(point), equal_nan=True):
            raise ValueError(
                "f gave two different results for the same arguments, so it has no finite "
                "differences. Fix its random seed, or put the model in eval() mode."
            )
        given = [arguments.leaves[number].given for number in point]
        is_single = any(dtype_of(x) == np.float32 for x in outputs)
        self.eps = float(np.finfo(np.float32 if is_single else np.float64).eps)
        is_single = is_single or any(dtype_of(x) == np.float32 for x in given)
        self.relative = RELATIVE_SINGLE if is_single else RELATIVE

        self.finite = np.isfinite(self.values)  # an output such as a mask's −inf is left out
        if not self.finite.any():
            raise ValueError("f has no finite result at these arguments; choose some in its domain")
        count = self.values.size
        self.is_mixed = count > MOST_OUTPUTS
        weights = self.rng.standard_normal((MIXTURES, count)) if self.is_mixed else np.eye(count)
        self.weights = weights * self.finite
        self.values = np.where(self.finite, self.values, 0)
        self.refusal: str | None = None
        try:
            rows = [self._pull_back(outputs, row, nodes) for row in self.weights]
            self.jacobians = {n: np.array([np.ravel(row[n]) for row in rows]) for n in point}
        except ShapeError as error:  # a rule of the wrong shape is a wrong rule
            self.refusal = str(error)

    def _outputs(self, variables: dict[int, Any]) -> list[Any]:
        outputs = [operand(x) for x in tree.flatten(self.f(*self.arguments.at(variables)))[0]]
        if not outputs:
            raise UnsupportedError("f returned nothing; does it lack a return statement?")
        return outputs

    def _values(self, point: dict[int, Any]) -> Any:
        with no_grad():
            outputs = self._outputs(self.arguments.variables(point))
        parts = [np.ravel(x.node.value if isinstance(x, Variable) else x) for x in outputs]
        return np.concatenate(parts, dtype=np.float64)

    def _pull_back(self, outputs: list[Any], weights: Any, nodes: Any) -> dict[int, Any]:
        totals = {number: np.zeros_like(x) for number, x in self.point.items()}
        seeds = np.split(weights, np.cumsum([np.size(x) for x in outputs]))
        for output, seed in zip(outputs, seeds, strict=False):
            if isinstance(output, Variable) and seed.any():
                seed = seed.reshape(output.shape).astype(output.dtype)[()]
                found = gradients(output.node, seed, list(nodes.values()))
                for number, node in nodes.items():
                    totals[number] = totals[number] + found.get(node, 0.0)
        return totals

    def _probes(self, number: int) -> Iterator[Probe]:
        x, jacobian = self.point[number], self.jacobians[number]
        work = self.values.size + sum(array.size for array in self.point.values())
        count = int(np.clip(WORK // work, FEWEST_ENTRIES, MOST_ENTRIES))
        for entry in self._entries(x, jacobian, count):
            direction = np.zeros(x.shape)
            direction.flat[entry] = 1
            estimate = self._estimate(number, direction, abs(x.flat[entry]), jacobian[:, entry])
            yield Probe(
                tuple(map(int, np.unravel_index(entry, x.shape))), jacobian[:, entry], estimate
            )
        for _ in range(DIRECTIONS if x.size > count else 0):
            sizes = np.abs(np.where(np.isfinite(x) & (x != 0), x, 1))
            direction = (
                self.rng.uniform(0.5, 1, x.shape) * self.rng.choice([-1, 1], x.shape) * sizes
            )
            slope = jacobian @ direction.ravel()
            yield Probe(None, slope, self._estimate(number, direction, 1, slope))

    def _entries(self, x: Any, jacobian: Any, count: int) -> Any:
        """All entries, or a sample with those where a rule is most likely to go wrong."""
        if x.size <= count:
            return np.flatnonzero(np.isfinite(x))
        sizes = np.abs(jacobian).max(axis=0)
        extremes = [find(of) for of in (x, np.abs(x), sizes) for find in (np.argmin, np.argmax)]
        chosen = np.unique([0, x.size - 1, *extremes, *self.rng.choice(x.size, count - 8, False)])
        return chosen[np.isfinite(x.flat[chosen])]

    def _estimate(self, number: int, direction: Any, size: float, autodiff: Any) -> Estimate:
        moved = np.zeros(self.values.size, bool)

        def change(step: float) -> Any:
            try:
                values = self._values(self.point | {number: self.point[number] + step * direction})
                difference = np.where(self.finite, values - self.values, 0)
            except OUTSIDE_DOMAIN:
                return np.full(len(self.weights), np.nan)
            moved[difference != 0] = True
            return self.weights @ difference if self.is_mixed else difference

        def rounding() -> Any:
            terms = np.abs(self.weights * self.values)
            return self.eps * (np.hypot.reduce(terms * moved, axis=1) + terms.max(axis=1)) / 2

        # Mostly one step settles it, as two numbers do not agree to many digits by chance.
        step = (size or 1) * self.eps ** (1 / 3)
        slope = (change(step) - change(-step)) / (2 * step)
        if slope.any() and np.all(np.abs(slope - autodiff) <= self.relative * np.abs(slope)):
            return Estimate(slope, np.zeros_like(slope))
        return derivative(change, rounding, size)

    def claim(self, number: int) -> Claim:
        name = self.arguments.leaves[number].name
        if self.refusal:
            return Claim(name, "wrong", self.refusal, label=name)
        probes = list(self._probes(number))
        if not probes:
            return Claim(name, "holds", label=name)
        autodiff = np.array([probe.autodiff for probe in probes])
        slopes, errors = np.array([probe.estimate for probe in probes]).transpose(1, 0, 2)
        if np.all(np.isinf(errors)):
            raise ValueError(
                f"f is not finite on both sides of the given {name}, so it has no finite "
                "differences there. Choose a point further inside its domain."
            )

        def differ(expected: Any, scale: float = 1) -> Any:
            allowed = scale * (MARGIN * errors + self.relative * np.abs(slopes))
            return ~(np.abs(autodiff - expected) <= allowed) & np.isfinite(errors)

        wrong = differ(slopes)
        if not wrong.any():
            unseen = np.sum(np.any((errors > np.abs(autodiff) / 2) & (autodiff != 0), axis=1))
            detail = (
                f"differences cannot tell at {unseen} of {len(probes)} entries: a kink, or flat"
            )
            return Claim(name, "holds", detail=detail if unseen else None, label=name)

        likely = Constants((), {}).nearest(ratio(autodiff[wrong], slopes[wrong]), within=0.3)
        is_scaled = likely and not differ(likely[0] * slopes, abs(likely[0])).any()
        sentence = likely[1] if likely and is_scaled else None
        if not np.all(np.isfinite(autodiff[wrong])):
            sentence = "autodiff gives NaN or infinity where the slope is finite"
        elif not autodiff.any():
            sentence = "autodiff gives zero: a rule is missing, or the graph is cut"
        at_entries = wrong & np.array([[probe.place is not None] for probe in probes])
        row, column = worst_place(autodiff, slopes, at_entries if at_entries.any() else wrong)
        place = probes[row].place
        where = "along a random direction" if place is None else f"at {name}{list(place) or ''}"
        if len(self.weights) > 1:
            where += (
                ", for a mixture of outputs" if self.is_mixed else f", for output entry {column}"
            )
        ours, theirs = told_apart(autodiff[row, column], slopes[row, column])
        detail = f"{where}: by autodiff {ours}, by finite differences {theirs}"
        detail += f" ± {errors[row, column]:.1g}"
        sentence = sentence or "autodiff and finite differences disagree"
        return Claim(name, "wrong", sentence, detail=detail, label=name)
