import itertools
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value
from tinygrad_bp.errors import ShapeError, TraceError

eager_and_compiled = pytest.mark.parametrize("run", [lambda f: f, bp.jit], ids=["eager", "jit"])


@eager_and_compiled
def test_awkward_higher_derivatives(run):
    assert run(bp.grad(lambda x: bp.grad(lambda y: x * y * y)(x)))(3.0) == 12
    assert run(bp.grad(bp.grad(lambda x: 4 * x)))(1.0) == 0
    assert run(bp.grad(bp.grad(lambda x: (np.exp(x) - 1) ** 2)))(0.0) == 2
    mixed = run(bp.hessian(lambda v: v[0] ** v[1]))(np.array([4.0, 0.0]))
    assert mixed[0, 1] == mixed[1, 0] == 0.25
    corners = run(bp.hessian(np.prod))(np.array([0.0, 5.0, 0.0]))
    assert_array_equal(corners, [[0, 0, 5], [0, 0, 0], [5, 0, 0]])
    assert_array_equal(run(bp.jacobian(np.sqrt))(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])


def test_threads_do_not_confuse_each_others_variables():
    nested = bp.grad(lambda x: bp.grad(lambda y: x * y * y)(x))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(nested, map(float, range(400)))) == [4 * n for n in range(400)]


def along_ones(f):
    return lambda x: bp.jvp(f, (x,), (np.ones(x.shape),))[1]


def through_vmap(f):
    return lambda x: bp.vmap(f)(np.stack([x + 1, x]))[1]


WAYS = {
    "grad": (lambda f: bp.grad(lambda x: f(x).sum()), 1),
    "jvp": (along_ones, 1),
    "jacobian": (lambda f: lambda x: np.diagonal(bp.jacobian(f)(x)), 1),
    "vmap": (through_vmap, 0),
    "jit": (bp.jit, 0),
}
CUBE = bp.primitive(lambda x: x**3, lambda g, out, x: 3 * x**2 * g)


@pytest.mark.parametrize("names", list(itertools.product(WAYS, repeat=3))[::2], ids="-".join)
def test_transforms_nest_in_any_order(names):
    function, order = (lambda x: np.exp(2 * x) + CUBE(x)), 0
    for name in names:
        function, order = WAYS[name][0](function), order + WAYS[name][1]
    x = np.array([0.1, -0.4])
    result = function(x)
    assert type(result) is np.ndarray
    assert_allclose(result, 2**order * np.exp(2 * x) + [x**3, 3 * x**2, 6 * x, 6][order])


@eager_and_compiled
def test_containers_argnums_and_aux(run):
    Pair = namedtuple("Pair", "a b")

    def f(p, scale, pair, *, shift):
        return (p["w"][0] * p["w"][1] * scale).sum() + pair.a * shift, {"b": pair.b * 2}

    both = run(bp.value_and_grad(f, (0, 2), has_aux=True))
    (value, aux), (dp, dpair) = both(
        {"w": [np.ones(2), 3.0], "no": None}, 2, Pair(1.0, 4.0), shift=5
    )
    assert (value, aux, dpair, dp["w"][1], dp["no"]) == (17, {"b": 8}, Pair(5, 0), 4, None)
    assert dp["w"][0].tolist() == [6, 6]


@eager_and_compiled
@pytest.mark.parametrize("kind", [Value, Tensor])
def test_results_are_nodes_only_where_an_outer_gradient_needs_them(run, kind):
    w = kind(3)
    slope = run(bp.grad(lambda x: w * w * x))
    slope(1.0).backward()
    assert w.grad == 6
    assert isinstance(run(bp.grad(lambda x: x * x + w))(1.0), float)
    with bp.no_grad():
        assert isinstance(slope(1.0), float)


def test_vjp_can_be_called_again():
    value, pull_back = bp.vjp(lambda x, y: (x * y, x), np.array([1.0, 2.0]), 3.0)
    for scale in (1, 2):
        dx, dy = pull_back((scale * np.ones(2), np.ones(2)))
        assert (dx.tolist(), dy) == ([3 * scale + 1] * 2, 3 * scale)
    assert value[0].tolist() == [3, 6]


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_jacobians_by_either_mode(rows):
    a, x = np.arange(rows * 3.0).reshape(rows, 3), np.ones(3)
    by_matrix, by_vector = bp.jacobian(np.matmul, (0, 1))(a, x)
    assert_array_equal(by_vector, bp.jacobian(lambda v: a @ v)(x), strict=True)
    assert_array_equal(by_vector, a)
    assert_array_equal(by_matrix, np.eye(rows)[:, :, None] * x)


def test_vmap_axes_indices_and_empty_batches():
    x, picks = np.arange(6.0).reshape(2, 3), np.array([1, 0, 1])
    assert_array_equal(bp.vmap(lambda v, s: v * s, (1, None), 1)(x, 2.0), 2 * x)
    assert_array_equal(bp.vmap(lambda v, i: v[i], (1, 0))(x, picks), [3, 1, 5])
    assert bp.vmap(bp.grad(np.sum))(np.ones((0, 3))).shape == (0, 3)


def test_vmap_refuses_what_differs_between_examples():
    x = np.array([[1.0, -1.0], [1.0, 1.0]])
    with pytest.raises(TraceError, match="ragged"):
        bp.vmap(lambda v: v[v > 0])(x)
    with pytest.raises(TraceError, match=r"np\.where"):
        bp.vmap(lambda v: v if v[1] > 0 else -v)(x)
    with pytest.raises(ShapeError, match="lengths"):
        bp.vmap(np.add)(np.ones(2), np.ones(3))
    with pytest.raises(IndexError, match="class index"):
        bp.vmap(bp.softmax_cross_entropy)(x, np.array([0, 2]))


@eager_and_compiled
def test_a_custom_op_whose_rule_cannot_take_nodes(run):
    bessel = bp.primitive(special.i0, lambda g, out, x: g * special.i1(np.asarray(x, float)))
    x = np.array([0.5, 1.5])
    assert_allclose(run(bp.vmap(bp.grad(bessel)))(x), special.i1(x))
    assert_allclose(run(lambda v: bp.jvp(bessel, (v,), (v,))[1])(x), x * special.i1(x))


def test_grad_explains_a_result_that_is_no_scalar():
    with pytest.raises(ShapeError, match="jacobian"):
        bp.grad(np.sin)(np.ones(2))


def test_scipy_minimises_a_compiled_function():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    found = optimize.minimize(bp.jit(bp.value_and_grad(rosenbrock)), np.zeros(5), jac=True)
    assert_allclose(found.x, 1, rtol=1e-4)


@eager_and_compiled
def test_a_custom_op_with_a_whole_result_and_a_keyword_array(run):
    op = bp.primitive(
        lambda x, k: k[0] * x if x > 0 else 0, lambda g, out, x, k: g * k[0] * (x > 0)
    )
    k = np.array([1.5])
    assert run(bp.vmap(bp.grad(lambda x: op(x, k=k))))(np.array([-1.0, 1.0])).tolist() == [0, 1.5]
    x = Value(1)
    y = op(x, k=k)
    k[0] = 9
    y.backward()
    assert x.grad == 1.5


@eager_and_compiled
def test_each_example_has_its_own_dropout(run):
    x = np.ones((2, 3, 50))
    mapped = run(bp.vmap(bp.vmap(bp.nn.Dropout(0.5, seed=0))))
    assert_array_equal(mapped(x), bp.nn.Dropout(0.5, seed=0)(x))


def test_a_tangent_may_list_its_keys_in_another_order():
    primal, tangent = {"a": 2.0, "b": 3.0}, {"b": 0.0, "a": 1.0}
    assert bp.jvp(lambda p: p["a"] * p["b"], (primal,), (tangent,)) == (6, 3)
