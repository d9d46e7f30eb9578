import numpy as np
import pytest

import tinygrad_bp as bp
from tests.formulas.evaluation import assert_formulas_are_right
from tests.formulas.networks import matrix_network, scalar_network
from tests.formulas.random_graphs import OPERATIONS, random_graph
from tinygrad_bp import Tensor, Value, ops
from tinygrad_bp.formulas import Steps, as_text, chain_rule, name_nodes
from tinygrad_bp.graph import FUNCTIONS


def slopes(output, label):
    names = name_nodes(output.node)
    node = next(node for node, name in names.items() if name == label)
    return [(names[source], as_text(slope)) for source, slope in Steps(names)[node].slopes()]


def test_local_derivatives():
    assert slopes(scalar_network(), "h1") == [("n1", "h1·(1 − h1)")]
    assert dict(slopes(scalar_network(), "n1"))["i1"] == "w3"
    assert slopes(matrix_network(), "z2") == [("Theta1", "a1ᵀ"), ("a1", "Theta1ᵀ")]
    x, b = Tensor(np.ones((2, 3)), "x"), Tensor(np.ones(3), "b")
    assert slopes(x + b, "L") == [("x", "1"), ("b", "sum(δ, axis=0)")]
    assert slopes(x * x, "L") == [("x", "x"), ("x", "x")]


@pytest.mark.parametrize(
    ("function", "forward", "slope"),
    [
        (lambda x, y: x - (y - 1), "x − (y − 1)", "1"),
        (lambda x, y: (-x) ** 2, "(−x)²", "2·x"),
        (lambda x, y: -(x**2), "−x²", "−2·x"),
        (lambda x, y: y / (x * 2), "y/(x·2)", "−y/(2·x²)"),
        (lambda x, y: x / y * 3, "(x/y)·3", "3/y"),
        (lambda x, y: y * (x * -2), "y·(x·(−2))", "−2·y"),
        (lambda x, y: (x**y) ** 2, "(x^y)²", "2·x^y·y·x^(y − 1)"),
        (lambda x, y: np.sqrt(x), "sqrt(x)", "1/(2·L)"),
        (lambda x, y: x**-1, "x^(−1)", "−1/x²"),
        (lambda x, y: x * 1e200 * 1e-200, "x·1e+200·1e-200", "1e-200·1e+200"),
    ],
)
def test_formulas_keep_their_brackets_and_slopes_are_tidy(function, forward, slope):
    output = function(Value(2, "x"), Value(3, "y"))
    assert as_text(Steps(name_nodes(output))[output].formula) == forward
    assert dict(slopes(output, "L"))["x"] == slope


def test_an_endless_formula_is_cut():
    y = x = Value(1)
    for _ in range(200):
        y = y * y
    step = Steps({x: "x", y: "y"})[y]
    assert "…" in as_text(step.formula)
    assert all(slope.size < 10_000 for _, slope in step.slopes())


def test_the_chain_rule_as_sheet_text():
    summands = chain_rule(scalar_network())
    assert summands["h1"] == [("n4", "dE/dn4*w9"), ("n5", "dE/dn5*w10")]
    assert summands["y"] == [("E", "y - t")]
    assert chain_rule(matrix_network())["a2"] == [("z3", "Theta2.T @ dJ/dz3")]


DISPLAYED = {
    op.name: op
    for op in (*ops.PRIMITIVES.values(), *FUNCTIONS.values(), bp.functions.activations.SIGMOID)
    if getattr(op, "display", None)
} | {"softplus": bp.functions.activations.SOFTPLUS}


@pytest.mark.parametrize("name", DISPLAYED)
def test_a_display_form_is_the_true_slope(name):
    op = DISPLAYED[name]
    x = [1.2, 2.5] if name == "arccosh" else [0.3, 0.6] if name == "logit" else [-0.7, 0.3, 0.6]
    inputs = [Tensor(np.array(x) + shift) for shift in range(len(op.rules))]
    assert_formulas_are_right(bp.explain(op(*inputs)))


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_has_the_right_formulas(name):
    graphs = [random_graph(seed, 1, {name: OPERATIONS[name]}) for seed in range(6)]
    assert any(used for _, used in graphs)
    for output, _ in graphs:
        assert_formulas_are_right(bp.explain(output))


def test_random_graphs_have_the_right_formulas():
    for seed in range(60):
        assert_formulas_are_right(bp.explain(random_graph(seed)[0]))
