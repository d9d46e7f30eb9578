"""SciPy fits a Gaussian process, with gradients taken through plain NumPy linear algebra."""

import sys

import numpy as np
from scipy.optimize import minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import tinygrad_bp as bp


def negative_log_likelihood(log_parameters, x, y):
    variance, length, noise = np.exp(log_parameters)
    distances = (x[:, None] - x) / length
    covariance = variance * np.exp(-(distances**2) / 2) + noise * np.eye(len(x))
    factor = np.linalg.cholesky(covariance)
    whitened = np.linalg.solve(factor, y)
    return whitened @ whitened / 2 + np.log(np.diag(factor)).sum() + len(x) / 2 * np.log(2 * np.pi)


def main(compiled=True):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 50)
    y = np.sin(x) + rng.normal(scale=0.2, size=len(x))

    objective = bp.value_and_grad(negative_log_likelihood)
    objective = bp.jit(objective) if compiled else objective
    ours = minimize(objective, np.zeros(3), args=(x, y), jac=True, method="L-BFGS-B")

    kernel = ConstantKernel() * RBF() + WhiteKernel()
    theirs = GaussianProcessRegressor(kernel, alpha=0).fit(x[:, None], y)
    print("               log likelihood   variance, length, noise")
    print(f"tinygrad_bp    {-ours.fun:14.8f}   {np.exp(ours.x)}")
    print(
        f"scikit-learn   {theirs.log_marginal_likelihood():14.8f}   {np.exp(theirs.kernel_.theta)}"
    )
    np.testing.assert_allclose(-ours.fun, theirs.log_marginal_likelihood(), atol=1e-6)
    np.testing.assert_allclose(ours.x, theirs.kernel_.theta, atol=1e-3)


if __name__ == "__main__":
    main(compiled="--eager" not in sys.argv)
