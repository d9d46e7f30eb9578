"""Both textbook networks, with their hand gradients written as Python."""

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value, nn

INPUTS, TARGET = (0.7, -1.3), 1.0


def scalar_forward(w):
    i1, i2 = INPUTS
    n1 = w[1] + i1 * w[3] + i2 * w[5]
    n2 = w[2] + i1 * w[4] + i2 * w[6]
    h1, h2 = bp.sigmoid(n1), bp.sigmoid(n2)
    n4 = w[7] + h1 * w[9] + h2 * w[11]
    n5 = w[8] + h1 * w[10] + h2 * w[12]
    h4, h5 = bp.sigmoid(n4), bp.sigmoid(n5)
    ny = w[13] + h4 * w[14] + h5 * w[15]
    y = bp.sigmoid(ny)
    E = (TARGET - y) ** 2 / 2
    return locals()


def scalar_backward(w, slip=None):
    v = scalar_forward(w)
    i1, i2, h1, h2, h4, h5, y = (v[x] for x in ("i1", "i2", "h1", "h2", "h4", "h5", "y"))
    delta_y = (y - TARGET) * y * (1 - y)
    delta_4, delta_5 = delta_y * w[14], delta_y * w[15]
    at_4, at_5 = delta_4 * h4 * (1 - h4), delta_5 * h5 * (1 - h5)
    delta_1, delta_2 = at_5 * w[10] + at_4 * w[9], at_5 * w[12] + at_4 * w[11]
    at_1, at_2 = delta_1 * h1 * (1 - h1), delta_2 * h2 * (1 - h2)
    first = [at_1, at_2, at_1 * i1, at_2 * i1, at_1 * i2, at_2 * i2]
    second = [at_4, at_5, at_4 * h1, at_5 * h1, at_4 * h2, at_5 * h2]
    dw = dict(enumerate([*first, *second, delta_y, delta_y * h4, delta_y * h5], 1))
    if slip == 6:
        dw[6] = (delta_5 * w[12] + delta_4 * w[11]) * h2 * (1 - h2) * i2
    if slip == 15:
        dw[15] = delta_y * y * (1 - y) * h5
    return dw, {"ny": delta_y, "h4": delta_4, "h5": delta_5, "h1": delta_1, "h2": delta_2}


WEIGHTS = dict(enumerate(np.random.default_rng(1).normal(size=15).tolist(), 1))


def scalar_report(slip, with_deltas):
    w = {number: Value(x, f"w{number}") for number, x in WEIGHTS.items()}
    nodes = scalar_forward(w)
    dw, deltas = scalar_backward(WEIGHTS, slip)
    hands = {f"w{number}": x for number, x in dw.items()} | (deltas if with_deltas else {})
    return bp.compare(nodes["E"], hands, labels=nodes)


def failures(report):
    return {claim.name: claim.mistake for claim in report.claims if claim.verdict != "holds"}


@pytest.mark.parametrize("with_deltas", [False, True])
def test_the_scalar_derivation_and_its_two_slips(with_deltas):
    assert scalar_report(None, with_deltas).ok
    ((name, mistake),) = failures(scalar_report(15, with_deltas)).items()
    assert name == "w15" and mistake.startswith("extra factor y·(1 − y)")
    ((name, mistake),) = failures(scalar_report(6, with_deltas)).items()
    assert name == "w6"
    assert "h4·(1 − h4)" in mistake and "h5·(1 − h5)" in mistake and "missing" in mistake


@pytest.mark.parametrize(("slip", "failing"), [(None, []), (6, ["w[6]"]), (15, ["w[15]"])])
def test_the_scalar_derivation_as_a_function(slip, failing):
    report = bp.check(
        lambda w: scalar_forward(w)["E"], lambda w: scalar_backward(w, slip)[0], WEIGHTS
    )
    assert [claim.name for claim in report.claims if claim.verdict == "wrong"] == failing
    assert report.ok == (not failing)


def matrix_report(m, divisor):
    rng = np.random.default_rng(m)
    a1, y = rng.normal(size=(3, m)), rng.integers(0, 2, (2, m))
    Theta1, Theta2 = Tensor(rng.normal(size=(4, 3))), Tensor(rng.normal(size=(2, 4)))
    z2 = Theta1 @ a1
    a2 = bp.sigmoid(z2)
    z3 = Theta2 @ a2
    a3 = bp.sigmoid(z3)
    J = bp.binary_cross_entropy(a3, y, batch_axis=1)

    delta3 = (a3.data - y) / divisor
    delta2 = (Theta2.data.T @ delta3) * a2.data * (1 - a2.data)
    hands = {z3: delta3, z2: delta2, Theta2: delta3 @ a2.data.T, Theta1: delta2 @ a1.T}
    return bp.compare(J, hands, labels=locals())


def test_the_matrix_derivation_and_its_missing_mean():
    assert matrix_report(1, 1).ok and matrix_report(5, 5).ok
    report = matrix_report(5, 1)
    assert [claim.verdict for claim in report.claims] == ["wrong", *["inherited"] * 3]
    assert report.claims[0].mistake == "the factor 1/m is missing, where m = 5"
    assert report.claims[3].detail == "this step is right; it uses the gradient of z2"


def test_an_mlp_is_compared_by_its_own_labels():
    rng = np.random.default_rng(0)
    model, x, t = nn.MLP([3, 4, 2], seed=0), rng.normal(size=(6, 3)), rng.random((6, 2))
    loss = bp.squared_error(model(x), t)
    W1, b1, W2, b2 = (p.data for p in model.parameters())
    a1 = bp.sigmoid(x @ W1 + b1)
    a2 = bp.sigmoid(a1 @ W2 + b2)
    dz2 = (a2 - t) * a2 * (1 - a2) / 6
    dz1 = dz2 @ W2.T
    report = bp.compare(loss, {"W1": x.T @ dz1, "z1": dz1, "z2": dz2, "b2": dz2.sum(0)})
    assert [claim.verdict for claim in report.claims] == ["inherited", "wrong", "holds", "holds"]
    assert report.claims[1].mistake == "the factor a1 ⊙ (1 − a1), the slope of sigmoid, is missing"
