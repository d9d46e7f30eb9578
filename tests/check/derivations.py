"""Derivations written as NumPy source, so that a test can plant a slip by replacing text."""

import numpy as np

import tinygrad_bp as bp


def compare_source(variables, source, only=None):
    """Run `source` on the plain values of `variables`; each `dx` in it is a claim about `x`."""
    scope = {name: x.data if isinstance(x, bp.Tensor) else x for name, x in variables.items()}
    scope |= {"np": np, "sigmoid": bp.sigmoid}
    exec(source, scope)
    names = only or [name for name in variables if f"d{name}" in scope]
    return bp.compare(variables["J"], {x: scope[f"d{x}"] for x in names}, labels=variables)


def planted(source, right, slip):
    assert source.count(right) == 1
    return source.replace(right, slip)


def blamed(report):
    return {claim.name: claim.mistake for claim in report.claims if claim.verdict == "wrong"}


def verdicts(report):
    return [claim.verdict for claim in report.claims]
