"""A 64-32-10 network learns scikit-learn's handwritten digits. Saves digits_loss.png.

The data is the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and C. Kaynak.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as bp
from tinygrad_bp import nn, optim


def main(compiled=True):
    pixels, labels = load_digits(return_X_y=True)
    accuracies = []
    for seed in range(5):
        x, x_test, y, y_test = train_test_split(
            pixels / 16, labels, test_size=0.2, random_state=seed
        )
        model = nn.MLP([64, 32, 10], activation=bp.relu, output=None, seed=seed)
        optimizer = optim.AdamW(model.parameters(), lr=0.005, weight_decay=0.05)
        history = bp.fit(
            model,
            bp.softmax_cross_entropy,
            x,
            y,
            optimizer,
            epochs=40,
            batch_size=32,
            seed=seed,
            validation=(x_test, y_test),  # only for the curve: nothing is chosen by it
            progress=True,
            compiled=compiled,
        )
        accuracies.append(np.mean(model(x_test).data.argmax(axis=1) == y_test))
        print(f"split {seed}: {accuracies[-1]:.1%} of the held-out fifth")

    history.plot("digits_loss.png")
    print(f"median: {np.median(accuracies):.1%}. The last loss curve is in digits_loss.png.")
    assert np.median(accuracies) >= 0.96


if __name__ == "__main__":
    main(compiled="--eager" not in sys.argv)
