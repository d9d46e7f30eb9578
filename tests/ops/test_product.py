import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as bp
from tinygrad_bp import ops

SHAPES = [(3,), (2, 3), (4, 2, 3), (1, 2, 3)], [(3,), (3, 5), (4, 3, 5)]


@pytest.mark.parametrize("left", SHAPES[0])
@pytest.mark.parametrize("right", SHAPES[1])
def test_gradients_and_batches_for_every_rank(left, right):
    random = np.random.default_rng(0)
    a, b = random.normal(size=left), random.normal(size=right)
    assert bp.gradcheck(np.matmul, a, b)
    for axes in ((0, None), (None, 0), (0, 0)):
        args = [
            x if axis is None else np.stack([x, x]) for x, axis in zip((a, b), axes, strict=True)
        ]
        assert_allclose(bp.vmap(np.matmul, axes)(*args)[1], a @ b)


@pytest.mark.parametrize("transform", [lambda f: f, bp.jit])
def test_a_zero_factor_silences_infinity_and_nan(transform):
    choices = [0, 0, 0, 1.5, -2, np.inf, -np.inf, np.nan]
    random = np.random.default_rng(0)
    a, b = random.choice(choices, (19, 3)), random.choice(choices, (3, 21))
    with np.errstate(all="ignore"):
        expected = ops.chain(a[:, :, None], b).sum(axis=1)
        assert_array_equal(transform(ops.chain_matmul)(a, b), expected)


@pytest.mark.parametrize("transform", [lambda f: f, bp.jit])
def test_a_masked_row_of_nans_poisons_no_weight(transform):
    x = np.array([[1.0, 2.0], [np.nan, np.inf], [3.0, 4.0]])
    gradient = bp.grad(lambda w: np.where(np.isfinite(x[:, :1]), x @ w, 0).sum())
    with np.errstate(all="ignore"):
        assert_array_equal(transform(gradient)(np.ones((2, 2))), [[4, 4], [6, 6]])
