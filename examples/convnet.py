"""A convolutional network learns the digits of digits.py, as images of 8 by 8 pixels."""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

BATCH_SIZE = 32
EPOCHS = 10


def load_data():
    digits = load_digits()
    return (digits.images[:, None] / 16).astype(np.float32), digits.target


def build_model(seed):
    options = {"dtype": np.float32, "seed": np.random.default_rng(seed)}
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, **options),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, bias=False, **options),
        nn.BatchNorm(32, **options),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 3 * 3, 10, **options),
    )


def held_out_accuracy(images, labels, seed, compiled):
    x, x_test, y, y_test = train_test_split(images, labels, test_size=0.2, random_state=seed)
    model = build_model(seed)
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    def slow_down(epoch, history):
        optimizer.lr = 0.01 * (1 - epoch / EPOCHS)

    options = {"epochs": EPOCHS, "batch_size": BATCH_SIZE, "seed": seed, "compiled": compiled}
    bp.fit(model, bp.softmax_cross_entropy, x, y, optimizer, callback=slow_down, **options)
    model.eval()
    return np.mean(model(x_test).data.argmax(axis=1) == y_test)


def main(compiled=True):
    images, labels = load_data()
    accuracies = [held_out_accuracy(images, labels, seed, compiled) for seed in range(5)]
    print("held-out fifths:", *[f"{accuracy:.1%}" for accuracy in accuracies])
    print(f"median: {np.median(accuracies):.1%}")
    assert np.median(accuracies) >= 0.98


if __name__ == "__main__":
    main(compiled="--eager" not in sys.argv)
