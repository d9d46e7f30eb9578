"""What to say of a gradient that is wrong, whether or not a slip explains it."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_bp.check.closeness import agreement
from tinygrad_bp.check.diagnosis.constants import WRONG_SIGN, are_round_numbers
from tinygrad_bp.check.judge import Judge
from tinygrad_bp.graph import Node
from tinygrad_bp.ops import shape_of

UNEXPLAINED = "the numbers differ, and no single slip that was tried accounts for them"


def mistake(judge: Judge, node: Node, explanations: Iterable[str], may_be_luck: bool = True) -> str:
    """One sentence. `explanations` is read only as far as needed."""
    hand, true, names = judge.hands[node], judge.true(node), judge.names
    if node not in judge.flow.uses:
        output = names.label(judge.flow.output) or "the output"
        return f"{output} does not depend on {names.of(node)}, so the gradient is 0"
    if shape_of(hand) == shape_of(true) and np.any(np.isfinite(true) & ~np.isfinite(hand)):
        kind = "NaN" if np.any(np.isnan(hand)) else "infinite"
        return f"it is {kind} where the gradient is finite"
    if shape_of(hand) == shape_of(true) and not np.any(hand):  # too many slips give this
        return "it is zero, and the gradient is not"

    sentences = iter(explanations)
    first = next(sentences, None)
    if first is None:
        if shape_of(hand) != shape_of(true):
            return f"it has shape {shape_of(hand)} where {shape_of(true)} belongs"
        gap = np.max(np.abs(hand - true)) / np.max(np.abs(true))
        if np.allclose(hand, true, rtol=1e-4, atol=0):  # as with an epsilon, or lost precision
            return f"it is right to only about {-np.log10(gap):.0f} digits"
        return UNEXPLAINED
    if may_be_luck and first != WRONG_SIGN and are_round_numbers(hand, true):
        for other in islice(sentences, 5):
            if not (first in other or other in first or other.startswith("this is the gradient")):
                return f"either {first}, or {other}: such round numbers fit several slips"
    return first


def difference(judge: Judge, node: Node) -> str:
    """The numbers behind a verdict of wrong."""
    hand, true = judge.hands[node], judge.true(node)
    if shape_of(hand) != shape_of(true):
        return f"its shape is {shape_of(hand)}, and {judge.names.of(node)} has {shape_of(true)}"
    differs = ~agreement(hand, true, judge.noise(node), judge.relative)
    if not np.any(differs):
        differs = np.not_equal(hand, true)
    place = worst_place(hand, true, differs)
    text = "by hand {}, by autodiff {}".format(
        *told_apart(np.asarray(hand)[place], np.asarray(true)[place])
    )
    if np.size(true) == 1:
        return text
    return f"{np.sum(differs)} of {np.size(true)} entries differ; at {list(place)}: {text}"


def worst_place(claimed: Any, true: Any, differs: Any) -> tuple[int, ...]:
    gaps = np.where(differs, np.nan_to_num(np.abs(claimed - true), nan=np.inf), -1)
    return tuple(map(int, np.unravel_index(np.argmax(gaps), gaps.shape)))


def told_apart(a: float, b: float) -> tuple[str, str]:
    """Both numbers, with as many digits as it takes to see that they differ."""
    digits = next((n for n in range(4, 17) if f"{a:.{n}g}" != f"{b:.{n}g}"), 15) + 2
    return f"{a:.{digits}g}", f"{b:.{digits}g}"
