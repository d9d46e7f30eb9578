import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_bp as bp
from tinygrad_bp import Tensor, nn, optim
from tinygrad_bp.compiler import BatchLoop
from tinygrad_bp.compiler.executable import Executable
from tinygrad_bp.errors import AnomalyError

X = np.random.default_rng(0).normal(size=(7, 3))
ON_NUMPY = bp.primitive(np.tanh, lambda g, out, x: g * (1 - out**2))


def trainer(function, rate=0.1):
    w = Tensor(np.ones(3))
    optimizer = optim.SGD([w], rate, momentum=0.5)

    def step(x):
        optimizer.zero_grad()
        loss = (function(x @ w) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss

    return w, step


@pytest.mark.parametrize("function", [np.tanh, ON_NUMPY])
@pytest.mark.parametrize("size", [1, 3, 7, 9])
def test_epochs_with_a_short_last_batch_match_eager_steps(function, size):
    rows = np.array([np.random.default_rng(seed).permutation(7) for seed in range(3)])
    (w, step), (expected, eager) = trainer(function), trainer(function)
    losses = [[eager(X[r[i : i + size]]).item() for i in range(0, 7, size)] for r in rows]
    assert_allclose(BatchLoop(step).run([X], rows, size), losses)
    assert_allclose(w.data, expected.data)


def test_divergence_keeps_the_last_finite_step():
    (w, step), (expected, eager) = trainer(abs, 1e20), trainer(abs, 1e20)
    with pytest.raises(AnomalyError) as caught:
        BatchLoop(step).run([X], np.tile(np.arange(7), (50, 1)), 7)
    for _ in range(caught.value.step):
        eager(X)
    assert_allclose(w.data, expected.data)
    with np.errstate(all="ignore"):
        assert np.isfinite(w.data).all() and not np.isfinite(eager(X).item())


def test_rows_outside_the_data_are_refused():
    with pytest.raises(IndexError):
        BatchLoop(trainer(abs)[1]).run([X], np.array([0, 7]), 2)


def test_an_untaken_branch_poisons_nothing():
    def function(z):
        return np.where(z > 0, np.sqrt(z), 0)

    (w, step), (expected, eager) = trainer(function), trainer(function)
    BatchLoop(step).run([X], np.arange(7), 7)
    with np.errstate(all="ignore"):
        eager(X)
    assert_allclose(w.data, expected.data)


def test_shared_steps_give_the_same_bits_however_they_are_shared(monkeypatch):
    x = np.random.default_rng(0).normal(size=(150, 402)).astype(np.float32)

    def train(run):
        model = nn.MLP([402, 70, 3], dtype=np.float32, seed=0)
        optimizer = optim.SGD(model.parameters(), 0.1)

        def step(batch):
            optimizer.zero_grad()
            loss = (model(batch) ** 2).mean()
            loss.backward()
            optimizer.step()
            return loss

        run(step)
        return model.layers[0].weight.data

    def compiled(step):
        BatchLoop(step).run([x], np.tile(np.arange(150), (3, 1)), 64)

    shared = train(compiled)
    real = Executable.share
    monkeypatch.setattr(Executable, "share", lambda self, frame, on: real(self, frame, False))
    np.testing.assert_array_equal(train(compiled), shared)
    eager = train(lambda step: [step(x[i : i + 64]) for i in (0, 64, 128) * 3])
    assert_allclose(shared, eager, atol=1e-6)
