"""One gradient for each example, in one pass. The longest ones point to wrong labels."""

import sys

import numpy as np
from sklearn.datasets import load_digits

import tinygrad_bp as bp


def loss(params, x, label):
    """For one example, or the mean for a batch."""
    return bp.softmax_cross_entropy(x @ params["weight"] + params["bias"], label)


def main(compiled=True):
    pixels, labels = load_digits(return_X_y=True)
    x, rng = pixels / 16, np.random.default_rng(0)
    spoiled = rng.choice(len(x), 30, replace=False)
    labels[spoiled] = (labels[spoiled] + rng.integers(1, 10, len(spoiled))) % 10

    of_batch = bp.grad(loss)
    of_each = bp.vmap(bp.grad(loss), in_axes=(None, 0, 0))
    if compiled:
        of_batch, of_each = bp.jit(of_batch), bp.jit(of_each)

    params = {"weight": np.zeros((64, 10)), "bias": np.zeros(10)}
    for _ in range(200):
        gradient = of_batch(params, x, labels)
        params = {name: params[name] - gradient[name] for name in params}

    gradients = of_each(params, x, labels)
    for name, mean in of_batch(params, x, labels).items():
        np.testing.assert_allclose(gradients[name].mean(axis=0), mean, atol=1e-12)

    longest = np.argsort(np.linalg.norm(gradients["bias"], axis=1))[-len(spoiled) :]
    found = len(set(longest) & set(spoiled))
    print(f"gradients of shape {gradients['weight'].shape} and {gradients['bias'].shape}")
    print(f"{found} of the {len(spoiled)} longest belong to the labels that were made wrong")
    assert found >= 20


if __name__ == "__main__":
    main(compiled="--eager" not in sys.argv)
