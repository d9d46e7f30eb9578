"""`check`: a gradient function that was written by hand, against autodiff at several points."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import ops, tree
from tinygrad_bp.check.arguments import Arguments, Leaf
from tinygrad_bp.check.findings import difference, mistake
from tinygrad_bp.check.judge import Judge, judge, numbers
from tinygrad_bp.check.nearby import MOST_MOVED_ALONE, Point, is_symmetric, near
from tinygrad_bp.check.report import Claim, Report
from tinygrad_bp.check.wording import listed
from tinygrad_bp.errors import ShapeError, UnsupportedError
from tinygrad_bp.graph import Node, Tensor, Variable, operand
from tinygrad_bp.graph.mode import mode

RADII = (0.5, 0.5, 0.9, 0.9, 0.2, 0.02)  # relative to each input's size
READ_ONE_TRIANGLE = ("cholesky", "eigh")  # their argument is symmetric by definition


class Trial(NamedTuple):
    """The verdicts at one point."""

    point: Point
    nodes: dict[int, Node]
    judge: Judge

    def holds(self, number: int) -> bool:
        return self.judge.verdicts[self.nodes[number]] == "holds"

    def explanations(self, number: int) -> Iterator[str]:
        return self.judge.explanations(self.nodes[number])


def check(f: Callable[..., Any], hand: Callable[..., Any], *args: Any) -> Report:
    """Check that `hand(*args)` is the gradient of the scalar `f(*args)`, in float64, at `args`
    and at points near them.

    With several arguments `hand` returns a tuple, with None for any that it leaves out.
    """
    if not (callable(f) and callable(hand) and args):
        raise UnsupportedError(
            "check needs two functions and the arguments to try, as in "
            "bp.check(lambda x: x**2, lambda x: 2*x, 3.0). For gradients that are already "
            "numbers, use bp.compare."
        )
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # from points outside the domain
        return _Check(f, hand, args).report()


class _Check:
    def __init__(self, f: Callable[..., Any], hand: Callable[..., Any], args: Any) -> None:
        self.f, self.hand, self.count = f, hand, len(args)
        self.arguments = Arguments(f, args)
        self.leaves = self.arguments.leaves
        self.rng = np.random.default_rng(0)

        floats = {n: leaf.as_float64() for n, leaf in enumerate(self.leaves) if leaf.is_float}
        self.claimed = list(self._hand_gradients(floats))
        if not self.claimed:
            raise UnsupportedError("hand returned no gradient; does it lack a return statement?")
        self.start = floats | {number: self.leaves[number].as_float64() for number in self.claimed}
        self.moving = [n for n, x in self.start.items() if n in self.claimed or not _are_labels(x)]
        self.given = self._trial(self.start, strict=False)
        names = {edge.op.name for edge in self.given.judge.flow.edges}
        self.symmetric = [n for n in self.moving if is_symmetric(self.start[n])]
        needs_symmetry = any(name.startswith(READ_ONE_TRIANGLE) for name in names)
        self.kept_symmetric = self.symmetric if needs_symmetry else []

    def _plain(self, point: Point) -> Point:
        return {number: x.copy()[()] for number, x in point.items()}

    def _hand_gradients(self, point: Point) -> dict[int, Any]:
        result = self.hand(*self.arguments.at(self._plain(point)))
        by_argument = self._by_argument(result)
        found = {n: _part(by_argument, leaf) for n, leaf in enumerate(self.leaves)}
        return {
            number: numbers(part, f"the hand gradient of {self.leaves[number].name}")
            for number, part in found.items()
            if part is not None
        }

    def _by_argument(self, result: Any) -> Any:
        if self.count == 1:
            is_wrapped = type(result) is tuple and len(result) == 1
            takes_sequence = any(type(key) is int for x in self.leaves for key in x.path[1:2])
            return result if is_wrapped and not takes_sequence else (result,)
        all_scalars = all(len(x.path) == 1 and not ops.shape_of(x.given) for x in self.leaves)
        is_sequence = isinstance(result, tuple | list) or (all_scalars and np.ndim(result) == 1)
        if not is_sequence or len(result) != self.count:
            raise ShapeError(
                f"f takes {self.count} arguments, so hand must return a tuple of {self.count} "
                f"gradients, and it returned {len(result) if is_sequence else 'one value'}. "
                "Put None for an argument that needs no gradient."
            )
        return result

    def _trial(self, point: Point, strict: bool) -> Trial:
        variables = self.arguments.variables({number: point[number] for number in self.claimed})
        constants = {
            number: Tensor(x, self.leaves[number].name, requires_grad=False)
            if isinstance(self.leaves[number].given, Variable)
            else x
            for number, x in self._plain(point).items()
        }
        nodes = {number: variable.node for number, variable in variables.items()}
        with mode(recording=True):
            output = _scalar(self.f(*self.arguments.at(constants | variables)))
        if not np.all(np.isfinite(output.value)):
            raise ValueError(
                f"f is {np.ravel(output.value)[0]} at the given arguments, so it has no gradient "
                "there. Choose arguments inside its domain."
            )
        hands = self._hand_gradients(point)
        if strict and not all(np.all(np.isfinite(x)) for x in hands.values()):
            raise FloatingPointError
        return Trial(point, nodes, judge(output, {nodes[n]: hands[n] for n in self.claimed}))

    def _attempt(self, point: Point) -> Trial | None:
        try:
            return self._trial(point, strict=True)
        except (ArithmeticError, ValueError, IndexError, AssertionError):
            return None  # the ways in which a function refuses a point outside its domain

    def _near(self, moving: Collection[int], radius: float, symmetric: Any = ()) -> Trial | None:
        kept = [*self.kept_symmetric, *symmetric]
        return near(self.start, moving, radius, self._attempt, self.rng, kept)

    def report(self) -> Report:
        trials = [trial for radius in RADII if (trial := self._near(self.moving, radius))]
        claims = [self._claim(number, trials) for number in self.claimed]
        alone = "No point near the arguments is in the domain, so only they were tried."
        return Report(claims, [] if trials else [alone])

    def _claim(self, number: int, trials: list[Trial]) -> Claim:
        name = self.leaves[number].name
        failed = [trial for trial in trials if not trial.holds(number)]
        if not failed and self.given.holds(number):
            return Claim(name, "holds", label=name)
        if trials and not failed and self._is_on_a_kink(number):
            detail = "the arguments lie on a kink; it holds at the points around them"
            return Claim(name, "holds", detail=detail, label=name)
        if not self.given.holds(number):
            first, witnesses = self.given, failed[:2]
            sentence = mistake(first.judge, first.nodes[number], _shared(number, witnesses, first))
            detail = difference(first.judge, first.nodes[number])
            return Claim(name, "wrong", sentence, detail=detail, label=name)
        sentence = self._condition(number, failed[0])
        if len(failed) > 1 and (reason := next(_shared(number, failed[1:2], failed[0]), None)):
            sentence += f": elsewhere {reason}"
        detail = f"at a point nearby, {difference(failed[0].judge, failed[0].nodes[number])}"
        return Claim(name, "conditional", sentence, detail=detail, label=name)

    def _is_on_a_kink(self, number: int) -> bool:
        """Whether the gradient jumps at the arguments, and the hand gradient is finite there."""
        here = self.given.judge.true(self.given.nodes[number])
        if not np.all(np.isfinite(self.given.judge.hands[self.given.nodes[number]])):
            return False
        beside = [self._near(self.moving, 1e-10) for _ in range(6)]
        slopes = [trial.judge.true(trial.nodes[number]) for trial in beside if trial]
        return any(np.max(np.abs(x - here)) > 1e-4 * np.max(np.abs([x, here])) for x in slopes)

    def _condition(self, number: int, failed: Trial) -> str:
        """Which input breaks a claim that holds at the arguments."""

        def breaks(moved: int) -> bool:
            trial = self._attempt(self.start | {moved: failed.point[moved]})
            return trial is not None and not trial.holds(number)

        culprits = list(filter(breaks, self.moving[: 5 * MOST_MOVED_ALONE]))
        if culprits and set(culprits) <= set(self.symmetric):
            trials = [self._near(self.moving, radius, culprits) for radius in RADII[:3]]
            if all(trial is not None and trial.holds(number) for trial in trials):
                names = listed([self.leaves[n].name for n in culprits])
                return f"right only if {names} {'is' if len(culprits) == 1 else 'are'} symmetric"
        values = [
            self.leaves[n].name + ("" if self.start[n].ndim else f" = {self.start[n]:.6g}")
            for n in culprits or self.moving
        ]
        return f"right only at the given {listed(values)}"


def _shared(number: int, witnesses: list[Trial], other: Trial) -> Iterator[str]:
    """The explanations that fit at two points. Random ones rule out luck with round numbers."""
    first, *rest = [*witnesses, other][:2]
    confirming = rest[0].explanations(number) if rest else None
    confirmed: set[str] = set()
    for sentence in islice(first.explanations(number), 5):
        while confirming and sentence not in confirmed and (x := next(confirming, None)):
            confirmed.add(x)
        if confirming is None or sentence in confirmed:
            yield sentence


def _scalar(result: Any) -> Node:
    leaves, structure = tree.flatten(result)
    output = operand(result) if structure == tree.LEAF else None
    if output is None or np.size(output) != 1:
        found = f"shape {np.shape(output)}" if output is not None else f"{len(leaves)} results"
        raise ShapeError(
            f"check needs a function that returns one number, and f returned {found}. Sum the "
            "result, or use bp.gradcheck for a custom op."
        )
    return (output if isinstance(output, Variable) else Tensor(output, requires_grad=False)).node


def _part(gradients: Any, leaf: Leaf) -> Any:
    """The hand gradient of one leaf, which is nested as the leaf is."""
    for key in leaf.path:
        if gradients is None:
            return None
        is_mapping = isinstance(gradients, Mapping)
        has_length = isinstance(gradients, list | tuple) or ops.shape_of(gradients)
        if not (key in gradients if is_mapping else has_length and key in range(len(gradients))):
            raise ShapeError(
                f"hand returned no gradient for {leaf.name}. Nest the gradients as the arguments "
                "are nested, with None for any that is left out."
            )
        gradients = gradients[key]
    return gradients


def _are_labels(x: Any) -> bool:
    """Whether an array without a gradient holds classes or distributions, which must stay so."""
    if not x.ndim:
        return False
    sums_to_one = any(np.allclose(x.sum(axis), 1) for axis in (0, -1))
    return bool(np.all(np.isin(x, (-1, 0, 1))) or (np.all(x >= 0) and sums_to_one))
