import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value, graph, nn
from tinygrad_bp.errors import ShapeError


def labels(output):
    return {node.label for node in graph.topological([output.node])} - {None}


def test_an_mlp_computes_and_labels_its_layers():
    model, x = nn.MLP([3, 4, 2], bp.tanh, seed=0), np.linspace(-1, 1, 6).reshape(2, 3)
    for layer in model.layers:
        layer.bias.data += 0.5
    w1, b1, w2, b2 = (p.data for p in model.parameters())
    np.testing.assert_allclose(model(x).data, 1 / (1 + np.exp(-np.tanh(x @ w1 + b1) @ w2 - b2)))
    assert labels(model(x)) == {"W1", "b1", "z1", "a1", "W2", "b2", "z2", "a2"}
    assert labels(nn.MLP([3, 1], output=None)(x)) == {"W1", "b1", "z1"}


def test_a_seed_fixes_the_start_and_layers_differ():
    first, second = (nn.MLP([3, 3, 3], seed=7) for _ in range(2))
    np.testing.assert_equal(first.state_dict(), second.state_dict())
    assert (first.layers[0].weight.data != first.layers[1].weight.data).all()
    assert (nn.Linear(3, 3).weight.data != nn.Linear(3, 3).weight.data).all()


def test_a_list_of_values_is_an_input():
    layer, x = nn.Linear(2, 1, seed=0), [Value(1), Value(2)]
    layer(x).backward()
    assert [entry.grad for entry in x] == layer.weight.data.ravel().tolist()


def test_sequential_takes_modules_and_functions():
    model = nn.Sequential(nn.ReLU(), lambda x: 2 * x, nn.Tanh(), nn.Sigmoid())
    assert len(model) == len(list(model)) == 4
    assert model[:2](np.array([-1.0, 3.0])).tolist() == [0, 6]
    assert model(-1.0) == 0.5


def test_dropout_keeps_the_mean_and_draws_afresh():
    layer, x = nn.Dropout(0.25, seed=0), Tensor(np.ones(20_000), dtype=np.float32)
    first, second = layer(x), layer(x)
    first.sum().backward()
    assert first.dtype == np.float32
    assert set(first.data) == {0, np.float32(4 / 3)}
    assert first.data.mean() == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(first.data, second.data)[0, 1]) < 0.03
    np.testing.assert_array_equal(x.grad, first.data)
    assert layer.eval()(x) is x


def test_a_dropped_entry_poisons_nothing():
    x = Tensor([np.inf, np.nan])
    y = nn.Dropout(1.0)(x * x)
    y.sum().backward()
    assert y.data.tolist() == x.grad.tolist() == [0, 0]


def test_compiled_dropout_draws_what_eager_dropout_does():
    eager, layer, x = nn.Dropout(seed=3), nn.Dropout(seed=3), np.ones((5, 7))
    compiled = bp.jit(lambda x: layer(x))
    for _ in range(3):
        np.testing.assert_array_equal(compiled(x), eager(x))
    layer.eval()
    np.testing.assert_array_equal(compiled(x), x)


def test_a_query_with_nothing_to_attend_to_gets_zeros():
    layer = nn.MultiheadAttention(4, 2, seed=0)
    x = Tensor(np.linspace(-1, 1, 12).reshape(3, 4))
    output, weights = layer(x, key_padding_mask=np.array([True, False, False]), is_causal=True)
    output.sum().backward()
    np.testing.assert_allclose(weights.data.sum(axis=1), [0, 1, 1])
    assert np.isfinite(x.grad).all()


def test_convolution_and_pooling_work_under_vmap():
    model = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1, seed=0), nn.MaxPool2d(2))
    x = np.random.default_rng(0).normal(size=(4, 2, 4, 6))
    np.testing.assert_allclose(bp.vmap(model)(x).data, model(x).data)


@pytest.mark.parametrize(
    ("layer", "x", "error", "cause"),
    [
        (nn.MLP([3, 1]), np.ones((5, 2)), ShapeError, r"W1 has shape \(3, 1\)"),
        (nn.Embedding(4, 2), [0, 4], IndexError, "rows 0 to 3"),
        (nn.Embedding(4, 2), [-1], IndexError, "rows 0 to 3"),
        (nn.Embedding(4, 2), [0.5], IndexError, "integers"),
        (nn.Embedding(2, 2), [True, False], IndexError, "integers"),
        (nn.Conv2d(1, 2, 3), np.ones((5, 8, 8)), ShapeError, r"x\[:, None\]"),
        (nn.Conv2d(1, 2, 3), np.ones((5, 1, 2, 8)), ShapeError, r"at least \(3, 3\)"),
        (nn.LayerNorm(4), np.ones((4, 1)), ShapeError, r"ends in \(4,\)"),
        (nn.BatchNorm(4), np.ones((1, 4)), ShapeError, r"model\.eval\(\)"),
        (nn.BatchNorm(4), np.ones((4, 1)), ShapeError, r"\(batch, 4, \.\.\.\)"),
        (nn.GRU(3, 2), np.ones((5, 4, 2)), ShapeError, r"\(time, batch, 3\)"),
    ],
)
def test_a_bad_input_is_explained(layer, x, error, cause):
    with pytest.raises(error, match=cause):
        layer(x)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: nn.MLP([2]), r"MLP\(\[2, 3, 1\]\)"),
        (lambda: nn.MLP([2, 1], "relu"), r"bp\.relu"),
        (lambda: nn.Linear(0, 2), "n_in"),
        (lambda: nn.Sequential([nn.ReLU()]), r"\*layers"),
        (lambda: nn.Sequential(nn.ReLU), r"nn\.ReLU\(\)"),
        (lambda: nn.Dropout(50), "probability"),
        (lambda: nn.Conv2d(1, 1, 3, stride=2, padding="same"), "stride 1"),
        (lambda: nn.MaxPool2d(2, padding=2), "half"),
        (lambda: nn.MultiheadAttention(5, 2), "evenly"),
    ],
)
def test_a_bad_argument_is_explained(build, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        build()
