"""Whole sheets, in which the comment after each claim gives its verdict.

In `derivations/` the words after `wrong:` must be in the mistake. Those marks are model-labelled.
"""

import re
from functools import cache
from pathlib import Path

import pytest

import tinygrad_bp as bp
from tinygrad_bp.worksheet import textbook_sheet

HERE = Path(__file__).parent
CASES = sorted((HERE / "cases").glob("*.txt"))
DERIVATIONS = sorted((HERE / "derivations").glob("*.txt"))
MARK = re.compile(r" # (holds|wrong|inherited|conditional)(?:: (.*))?$")

MISTAKES = {
    "batch-mean": [
        "the factor 1/m is missing",
        "it is transposed",
        "the sum over axis 0 is missing",
    ],
    "batch-norm": ["the paths through mu and s are missing"],
    "equal-weights": ["w4*w2 is missing from the term p*(1 - p), and the factor w5*w3", "x = 1"],
    "inner-for-outer": ["an inner product stands where the outer product belongs"],
    "input-for-output": ["z stands where a belongs"],
    "matrix-network": ["the factor 1/m is missing"],
    "scalar-network": [
        "h5*(1 - h5) is missing from the term delta_5*w12",
        "extra factor y*(1 - y)",
    ],
    "slip-in-helper": ["the sign is wrong"],
    "softmax-diagonal": ["only the diagonal of the Jacobian of s"],
    "symmetry": ["right only if A is symmetric"],
    "tiny-gradient": ["the sign is wrong"],
    "unsimplified": ["the sign is wrong"],
    "worked-numbers": ["the value is 0.000438568"],
}


@cache
def checked(path):
    text = path.read_text("utf-8")
    return text.split("\n"), bp.check_worksheet(text)


def marks(lines):
    return {number: mark for number, line in enumerate(lines, 1) if (mark := MARK.search(line))}


def failures(report):
    return [claim for claim in report.claims if claim.verdict in ("wrong", "conditional")]


def with_fixes(lines, claims):
    fixes = {claim.line: claim.fix for claim in claims}
    return "\n".join(fixes.get(number, line) for number, line in enumerate(lines, 1))


def by_name(paths):
    return pytest.mark.parametrize("path", paths, ids=[path.stem for path in paths])


@by_name(CASES + DERIVATIONS)
def test_verdicts_are_as_marked(path):
    lines, report = checked(path)
    expected = [(number, mark[1]) for number, mark in marks(lines).items()]
    assert [(claim.line, claim.verdict) for claim in report.claims] == expected


@by_name(CASES)
def test_cases_get_a_mistake_of_the_marked_kind(path):
    for claim, words in zip(failures(checked(path)[1]), MISTAKES.get(path.stem, []), strict=True):
        assert words in claim.mistake


@by_name(DERIVATIONS)
def test_derivations_get_the_marked_mistake(path):
    lines, report = checked(path)
    for claim in failures(report):
        assert (marks(lines)[claim.line][2] or "") in claim.mistake, claim.text


@by_name(CASES)
def test_each_fix_holds_when_pasted_back_alone(path):
    lines, report = checked(path)
    for claim in failures(report):
        again = bp.check_worksheet(with_fixes(lines, [claim]))
        # A mended helper is a plain definition again, with no verdict of its own.
        assert {c.verdict for c in again.claims if c.line == claim.line} <= {"holds"}


@by_name(DERIVATIONS)
def test_all_fixes_hold_when_pasted_back(path):
    lines, report = checked(path)
    mended = {claim.line for claim in failures(report)}
    again = bp.check_worksheet(with_fixes(lines, failures(report)))
    assert [c.text for c in again.claims if c.line in mended and c.verdict != "holds"] == []


@pytest.mark.parametrize("name", ["scalar-network", "matrix-network"])
def test_the_package_ships_the_textbook_sheets(name):
    shipped, marked = (
        bp.check_worksheet(textbook_sheet(name)),
        checked(HERE / f"cases/{name}.txt")[1],
    )
    assert shipped.as_dict() == marked.as_dict()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.replace(".T", "’").replace("-", "−"),
        lambda text: text.replace("\n", "  \n\u200b    "),
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(saved):
    lines, report = checked(HERE / "cases/batch-mean.txt")
    again = bp.check_worksheet(saved("\n".join(lines)))
    assert [(c.line, c.verdict, c.mistake) for c in again.claims] == [
        (c.line, c.verdict, c.mistake) for c in report.claims
    ]
