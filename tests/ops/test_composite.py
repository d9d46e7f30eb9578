import mpmath
import pytest

import tinygrad_bp as bp


@pytest.mark.parametrize("x", [-400.0, -45.0, 0.0, 0.7, 45.0, 400.0])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_derived_slopes_keep_their_relative_accuracy_at_every_order(x, order):
    derivative = bp.sigmoid
    for _ in range(order):
        derivative = bp.grad(derivative)
    with mpmath.workdps(300):
        expected = float(mpmath.diff(mpmath.sigmoid, x, order))
    assert derivative(x) == pytest.approx(expected, rel=1e-12, abs=1e-250)
