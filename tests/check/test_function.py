"""`check`: a hand gradient function at its arguments and near them."""

import math

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import sigmoid, softmax
from tinygrad_bp.errors import ShapeError, UnsupportedError

rng = np.random.default_rng(0)
A, X, w, g = (rng.normal(size=shape) for shape in [(3, 3), (5, 3), 3, 3])
S, t, classes = A @ A.T + np.eye(3), np.array([0, 1, 1, 0, 1.0]), np.array([0, 2, 1, 1, 0])


def squares(w):
    return ((X @ w - t) ** 2).mean()


RIGHT = {
    "integer argument": (lambda x: x**2, lambda x: 2 * x, 3),
    "float32 argument": (lambda x: (x**3).sum(), lambda x: 3 * x**2, np.float32(w)),
    "constant": (lambda x: 3.0, lambda x: 0, 1.0),
    "saturated": (sigmoid, lambda x: sigmoid(x) * (1 - sigmoid(x)), 30.0),
    "cancels by hand only": (bp.softplus, lambda x: 1 - 1 / (1 + np.exp(x)), -25.0),
    "edge of the domain": (lambda x: np.log(x).sum(), lambda x: 1 / x, np.array([1e-9, 5, 1e6])),
    "math module": (np.sqrt, lambda x: 0.5 / math.sqrt(x), 1e-3),
    "on a kink": (lambda x: np.where(x > 0, x, x / 10), lambda x: 1 if x >= 0 else 0.1, 0.0),
    "at the optimum": (squares, lambda w: 0.4 * (X.T @ X @ w - X.T @ t), np.linalg.lstsq(X, t)[0]),
    "list for array": (
        lambda p: p[0] * p[1] ** 2,
        lambda p: p[1] * np.array(p[::-1]) * [1, 2],
        [1, 2],
    ),
    "probabilities": (
        bp.binary_cross_entropy,
        lambda p, t: ((p - t) / (p * (1 - p)) / 5, np.log((1 - p) / p) / 5),
        np.array([0.1, 0.5, 0.999, 0.3, 0.9]),
        t,
    ),
    "class indices": (
        bp.softmax_cross_entropy,
        lambda z, y: ((softmax(z) - np.eye(3)[y]) / 5, None),
        30 * X,
        classes,
    ),
    "one-hot rows": (
        lambda z, T: -(T * bp.log_softmax(z)).sum(),
        lambda z, T: (softmax(z) - T, None),
        X,
        np.eye(3)[classes],
    ),
    "cholesky": (lambda S: 2 * np.log(np.diag(np.linalg.cholesky(S))).sum(), np.linalg.inv, S),
    "writes to its argument": (lambda x: (x * x).sum(), lambda x: np.multiply(x, 2, out=x), w),
}


@pytest.mark.parametrize("case", RIGHT)
def test_right_gradients_hold(case):
    report = bp.check(*RIGHT[case])
    assert report.ok and not report.notes


WRONG = [
    ("the sign is wrong", sigmoid, lambda x: -sigmoid(x) * sigmoid(-x), 40.0),
    ("the factor 2 is missing", lambda x: x**2, lambda x: x, 2.0),
    ("the factor 2·x is missing", lambda x: np.sin(x**2), lambda x: np.cos(x**2), 2.0),
    ("the path through exp(x) is missing", lambda x: x * np.exp(x), np.exp, 2.0),
    ("the factors 1/5 and 2 are missing", squares, lambda w: X.T @ (X @ w - t), w),
    ("right only if A is symmetric", lambda w, A: w @ A @ w, lambda w, A: (2 * A @ w, None), w, A),
    ("an inner product", lambda A: g @ (A @ w), lambda A: g @ w, A),
    ("diagonal", lambda z: g @ softmax(z), lambda z: g * softmax(z) * (1 - softmax(z)), w),
    ("it is NaN", lambda x: x**3, lambda x: 3 * x**3 / x, 0.0),
]


@pytest.mark.parametrize("case", WRONG, ids=lambda case: case[0])
def test_wrong_gradients_are_explained(case):
    claim = bp.check(*case[1:]).claims[0]
    assert claim.verdict == "wrong" and case[0] in claim.mistake


def test_a_conditional_claim_names_the_input_that_breaks_it():
    def hand(w, x):
        return np.cos(w * x), w * np.cos(w * x)

    first, second = bp.check(lambda w, x: np.sin(w * x), hand, 0.5, 1.0).claims
    assert (first.name, first.verdict, second.verdict) == ("w", "conditional", "holds")
    assert first.mistake == "right only at the given x = 1: elsewhere the factor x is missing"


def test_symmetry_is_named_as_the_condition():
    claim = bp.check(lambda w, S: w @ S @ w, lambda w, S: (2 * S @ w, None), w, S).claims[0]
    assert (claim.verdict, claim.mistake) == ("conditional", "right only if S is symmetric")


def test_nested_arguments_give_a_claim_for_each_leaf():
    def hand(p, scale):
        return {"b": scale * g, "W": scale * np.outer(w, g)}, None

    report = bp.check(lambda p, scale: scale * g @ (p["W"] @ w + p["b"]), hand, {"W": A, "b": w}, 2)
    assert [(c.name, c.mistake) for c in report.claims] == [
        ("p['W']", "it is transposed"),
        ("p['b']", None),
    ]


def test_it_is_deterministic_and_touches_nothing():
    outer, state = bp.Tensor(g), np.random.get_state()[1].copy()
    with bp.no_grad():
        texts = {str(bp.check(lambda x: outer @ x**2, lambda x: 2 * g, np.ones(3))) for _ in "ab"}
    assert len(texts) == 1 and "conditional" in texts.pop()
    assert outer.grad is None and np.array_equal(state, np.random.get_state()[1])


def test_unusable_requests_name_the_cause():
    for error, message, *call in [
        (ShapeError, "tuple of 2 gradients", lambda x, y: x * y, lambda x, y: y, 1.0, 2.0),
        (ShapeError, r"returned shape \(3,\)", lambda x: x * x, lambda x: 2 * x, w),
        (ShapeError, r"no gradient for p\['a'\]", lambda p: p["a"], lambda p: {}, {"a": 1.0}),
        (ValueError, "f is nan", np.log, lambda x: 1 / x, -1.0),
        (UnsupportedError, "return statement", np.sin, lambda x: None, 1.0),
        (UnsupportedError, "two functions", np.sin, 0.54, 1.0),
    ]:
        with pytest.raises(error, match=message):
            bp.check(*call)
