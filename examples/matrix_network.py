"""The matrix derivation's network learns the digits of digits.py, and its δs are checked by hand.

Examples are columns. The cross-entropy is summed over K = 10 labels and averaged over m examples.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as bp
from tinygrad_bp import optim
from tinygrad_bp.nn.textbook import MatrixNetwork


def cost(a3, y):
    return bp.binary_cross_entropy(a3, y, batch_axis=1)


def check_by_hand(network, a1, y):
    z, a = network.layers(a1)
    a2, a3, m = a[2].data, a[3].data, y.shape[1]
    delta3 = (a3 - y) / m
    delta2 = (network.theta[2].data.T @ delta3) * a2 * (1 - a2)
    hand = {z[3]: delta3, z[2]: delta2, "Theta2": delta3 @ a2.T, "Theta1": delta2 @ a1.T}
    return bp.compare(cost(a[3], y), hand)


def main(compiled=True):
    pixels, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(pixels / 16, labels, test_size=0.2, random_state=0)
    a1, one_hot = x.T, np.eye(10)[y].T
    network = MatrixNetwork([64, 25, 10], seed=0)
    report = check_by_hand(network, a1, one_hot)
    print(report)
    assert report.ok

    optimizer = optim.SGD(network.parameters(), lr=1.0, momentum=0.9)

    def step(a1, y):
        optimizer.zero_grad()
        cost(network(a1), y).backward()
        optimizer.step()

    step = bp.jit(step) if compiled else step
    for _ in range(300):
        step(a1, one_hot)
    accuracy = np.mean(network(x_test.T).data.argmax(axis=0) == y_test)
    print(f"{accuracy:.1%} of the held-out fifth")
    assert accuracy >= 0.95


if __name__ == "__main__":
    main(compiled="--eager" not in sys.argv)
