import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import graph, nn, ops, optim
from tinygrad_bp.nn.textbook import MatrixNetwork, ScalarNetwork


def test_no_sigmoid_cost_or_layer_has_a_derivative_rule():
    words = (
        "sigmoid",
        "expit",
        "soft",
        "loss",
        "error",
        "entropy",
        "conv",
        "pool",
        "norm",
        "dense",
    )
    assert not [name for name in ops.PRIMITIVES if any(word in name for word in words)]
    _, a = MatrixNetwork([3, 4, 2], seed=0).layers(np.ones((3, 5)))
    costs = [
        bp.squared_error(ScalarNetwork(seed=0)([0.0, 1.0]), 1.0),
        bp.binary_cross_entropy(a[3], np.ones((2, 5)), batch_axis=1),
    ]
    used = {node.op for node in graph.topological([cost.node for cost in costs])} - {None}
    composites = {op for op in used if isinstance(op, ops.Composite)}
    assert {op.name for op in composites} == {"sigmoid", "log_loss"}
    assert used - composites <= set(ops.PRIMITIVES.values())


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_online_descent_on_values_is_that_of_the_matrices(compiled):
    x, t = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0.0, 1, 1, 0])
    network, matrices = ScalarNetwork(seed=1), nn.MLP([2, 2, 2, 1], seed=1)
    for _ in range(20):
        for pair, target in zip(x.tolist(), t, strict=True):
            network.zero_grad()
            ((target - network(pair)) ** 2 / 2).backward()
            for weight in network.parameters():
                weight.data -= 0.1 * weight.grad
    fitted = ScalarNetwork(seed=1)
    for model, targets in ((fitted, t), (matrices, t[:, None])):
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        options = {"epochs": 20, "batch_size": 1, "shuffle": False, "compiled": compiled}
        bp.fit(model, bp.squared_error, x, targets, optimizer, **options)
        np.testing.assert_allclose(model(x).data.ravel(), network(x).data, 1e-12)
    assert len(network.parameters()) == 15


def test_each_delta_is_the_grad_of_a_z():
    rng = np.random.default_rng(0)
    network, y = MatrixNetwork([3, 4, 2], seed=0), rng.integers(2, size=(2, 5))
    z, a = network.layers(rng.normal(size=(3, 5)))
    bp.binary_cross_entropy(a[3], y, batch_axis=1).backward()
    a2, delta3 = a[2].data, (a[3].data - y) / 5
    delta2 = network.theta[2].data.T @ delta3 * a2 * (1 - a2)
    np.testing.assert_allclose(z[3].grad, delta3)
    np.testing.assert_allclose(z[2].grad, delta2)
    np.testing.assert_allclose(network.theta[1].grad, delta2 @ a[1].T)
    np.testing.assert_array_equal(network(a[1]).data, a[3].data)
