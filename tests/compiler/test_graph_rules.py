"""What holds for eager graphs holds inside a compiled function too."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value
from tinygrad_bp.compiler.planning import lowering

both_types = pytest.mark.parametrize("kind", [Value, Tensor])


@both_types
def test_leaves_accumulate_and_intermediates_hold_the_latest_pass(kind):
    x = kind(2)

    @bp.jit
    def twice():
        h = x * x
        (3 * h).backward()
        (5 * h).backward()
        return h.grad

    assert (twice(), x.grad, twice(), x.grad) == (5, 32, 5, 64)


@both_types
def test_rules_see_the_recorded_values_of_a_local_leaf(kind):
    @bp.jit
    def slope(start):
        x = kind(start)
        y = x * x
        x.data += 10
        y.backward()
        return x.grad, x.data

    assert (slope(2.0), slope(3.0)) == ((4, 12), (6, 13))


def test_gradients_share_no_memory():
    a, b = Tensor([1, 2]), Tensor([3, 4])

    @bp.jit
    def step():
        a.grad = b.grad = None
        (a + b).sum().backward()
        a.grad[0] = 7

    step()
    a.grad[1] = 8
    assert (a.grad.tolist(), b.grad.tolist()) == ([7, 8], [1, 1])


def test_the_bare_number_is_never_taken_silently():
    for cut in (float, math.sin, lambda x: np.asarray(x, float)):
        with pytest.raises(TypeError, match=r"np\.(where|sin)"):
            bp.jit(cut)(np.array(1.0))


def test_building_and_writing_arrays_keeps_the_graph():
    def f(v, picks):
        z = np.zeros_like(v, shape=(2, 2))
        z[0][1] = v[0]
        z[1, picks] = v
        return z.sum() + np.exp(np.array([v[0], v[1]]) * 0).dot(v)

    gradient = bp.jit(bp.grad(f))
    assert gradient(np.array([3.0, 4.0]), np.array([0, 0])).tolist() == [2, 2]
    assert gradient(np.array([3.0, 4.0]), np.array([1, 0])).tolist() == [3, 2]


def test_a_long_scalar_graph_with_every_kind_of_step():
    def f(x):
        total = 0.0
        for i in range(400):
            term = np.tanh(x[i % 5] * 0.1 * i) ** 2
            total = np.where(term > 0.5, total + term, total * 0.99) + bp.sigmoid(total)
            if i == 200:
                x = x * np.cos(total)
        return total

    x = np.linspace(-1, 1, 5)
    for ours, eager in zip(bp.jit(bp.value_and_grad(f))(x), bp.value_and_grad(f)(x), strict=True):
        assert_allclose(ours, eager, rtol=1e-9)


def test_a_large_product_goes_to_blas(monkeypatch):
    monkeypatch.setattr(lowering, "BLAS_FROM", 100)
    gradient = bp.grad(lambda a: np.tanh(a @ a.T + 1).sum())
    a = np.linspace(-1, 1, 7 * 11).reshape(7, 11)
    assert_allclose(bp.jit(gradient)(a), gradient(a), atol=1e-14)
