"""`gradcheck`: custom ops against finite differences."""

import numpy as np
import pytest

import tinygrad_bp as bp

rng = np.random.default_rng(0)


def logistic(x):
    return 1 / (1 + np.exp(-x))


FORWARDS = {
    "float64": logistic,
    "float32": lambda x: logistic(np.float32(x)),
    "float32 inside": lambda x: np.float64(logistic(np.float32(x))),
}


@pytest.mark.parametrize("precision", FORWARDS)
@pytest.mark.parametrize("x", [13.0, np.float32(13), np.float32([0.3, 13]), -30.0])
def test_a_right_sigmoid_passes_and_a_wrong_sign_fails(precision, x):
    right = bp.primitive(FORWARDS[precision], lambda g, out, x: g * out * (1 - out))
    flipped = bp.primitive(FORWARDS[precision], lambda g, out, x: -g * out * (1 - out))
    assert bp.gradcheck(right, x).ok
    assert bp.gradcheck(flipped, x).claims[0].mistake == "the sign is wrong"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("forward", "slope"),
    [
        (lambda x: np.sqrt(1 + x * x) - 1, lambda x: x / np.sqrt(1 + x * x)),
        (lambda x: np.cos(x) - 1 + x * x / 2, lambda x: x - np.sin(x)),
        (lambda x: np.sin(300 * x), lambda x: 300 * np.cos(300 * x)),
        (lambda x: 1e-25 * np.exp(-x * x), lambda x: -2e-25 * x * np.exp(-x * x)),
        (lambda x: (1e3 + np.sin(x)) - 1e3, np.cos),
    ],
)
def test_awkward_functions_pass_and_a_small_error_fails(forward, slope, dtype):
    x = dtype([1e-3, -0.11, 0.24, 0.9, -2.5, 14])

    def op(scale):
        return bp.primitive(lambda x: forward(dtype(x)), lambda g, out, x: scale * g * slope(x))

    assert bp.gradcheck(op(1), x).ok
    assert not bp.gradcheck(op(1.02), x).ok


def test_kinks_edges_and_extreme_scales_raise_no_alarm():
    assert bp.gradcheck(bp.relu, np.array([0, 1e-7, -1e-9, 2])).ok
    assert bp.gradcheck(np.sqrt, np.array([0, 1e-12, 4, 1e20])).ok
    assert bp.gradcheck(np.exp, np.array([700, -700, 1e-300, 0])).ok
    report = bp.gradcheck(np.max, np.array([1.0, 1, 1, 0]))
    assert report.ok and report.claims[0].detail.startswith("3 of 4 entries")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda g, out, x: np.cos(x), "does not multiply by the gradient g"),
        (lambda g, out, x: abs(g) * np.cos(x), "sign"),
        (lambda g, out, x: 2 * g * np.cos(x), "extra factor 2"),
        (lambda g, out, x: g * np.cos(x) * 1.0001, "disagree"),
        (lambda g, out, x: g * np.nan, "NaN"),
        (None, "autodiff gives zero"),
    ],
)
def test_wrong_rules(rule, expected):
    claim = bp.gradcheck(bp.primitive(np.sin, rule), 0.4).claims[0]
    assert claim.verdict == "wrong" and expected in claim.mistake


@pytest.mark.parametrize("rule", [lambda g, out, a, b: g.T @ a, lambda g, out, a, b: -a.T @ g])
def test_only_the_argument_with_the_wrong_rule_is_blamed(rule):
    product = bp.primitive(np.matmul, lambda g, out, a, b: g @ b.T, rule)
    report = bp.gradcheck(lambda a, b: product(a, b), rng.random((4, 3)), rng.random((3, 2)))
    assert [(c.name, c.verdict) for c in report.claims] == [("a", "holds"), ("b", "wrong")]


def test_nested_arguments_and_results():
    def f(p, rows, mode):
        return {mode: p["W"][rows] @ p["b"], "more": (np.tanh(p["b"]),)}

    report = bp.gradcheck(f, {"W": rng.random((3, 3)), "b": rng.random(3)}, np.array([0, 0]), "x")
    assert report.ok and [claim.name for claim in report.claims] == ["p['W']", "p['b']"]
    assert report.notes == ["Integer arguments are not checked: rows."]


def test_one_wrong_entry_of_a_large_input_is_found_in_few_calls():
    x, calls = rng.normal(size=(200, 200)), []

    def forward(x):
        calls.append(1)
        return np.sin(x)

    def rule(g, out, x):
        return g * np.cos(x) * (1 + (np.arange(x.size) == 12345).reshape(x.shape))

    assert bp.gradcheck(bp.primitive(forward, lambda g, out, x: g * np.cos(x)), x).ok
    assert not bp.gradcheck(bp.primitive(forward, rule), x).ok
    assert len(calls) < 1000


def test_unusable_requests_name_the_cause():
    with pytest.raises(ValueError, match="two different results"):
        bp.gradcheck(lambda x: x * rng.random(), 1.0)
    with pytest.raises(ValueError, match="not finite on both sides"):
        bp.gradcheck(np.sqrt, 0.0)
    with pytest.raises(TypeError, match="numbers to try"):
        bp.gradcheck(np.sin)


def test_a_rule_may_cancel_where_the_function_does_not():
    assert bp.gradcheck(lambda x: np.linalg.qr(x)[1], np.random.default_rng(1).random((4, 4))).ok
    op = bp.primitive(lambda x: np.log1p(np.exp(-x)), lambda g, out, x: g * (logistic(x) - 1))
    assert bp.gradcheck(op, 30.0).ok
