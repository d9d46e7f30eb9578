"""How often, and how soon, a 2-2-2-1 sigmoid network learns XOR from each kind of random start.

Online SGD at rate 0.1 on the squared error. A run gets there when an epoch's mean error is below
0.005, so that the outputs are off by 0.1 or less on average, and is given 100,000 epochs.
Run: python examples/initialisation.py [SEEDS]
"""

import sys

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

X, T = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]], [[0.0], [1.0], [1.0], [0.0]]
EPOCHS, GOAL = 100_000, 0.005

# name: (distribution, variance times the number of inputs n, whether biases are random too)
STARTS = {
    "uniform, 1/3n (PyTorch)": ("uniform", 1 / 3, True),
    "uniform, 1/3n": ("uniform", 1 / 3, False),
    "uniform, 1/n (LeCun)": ("uniform", 1, False),
    "normal, 1/n (LeCun)": ("normal", 1, False),
    "uniform, 2/n (He)": ("uniform", 2, False),
    "normal, 2/n (He)": ("normal", 2, False),
}


def network(seed, distribution, gain, random_biases):
    model, rng = nn.MLP([2, 2, 2, 1]), np.random.default_rng(seed)
    for layer in model.layers:
        deviation = (gain / len(layer.weight)) ** 0.5
        for p in layer.parameters() if random_biases else [layer.weight]:
            if distribution == "uniform":
                p.data = rng.uniform(-(3**0.5) * deviation, 3**0.5 * deviation, p.shape)
            else:
                p.data = rng.normal(0, deviation, p.shape)
    return model


def epochs_needed(model, seed):
    """None if the run stalls."""
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    options = {"epochs": EPOCHS, "batch_size": 1, "seed": seed, "progress": False}
    there = np.array(bp.fit(model, bp.squared_error, X, T, optimizer, **options).loss) < GOAL
    return int(there.argmax()) + 1 if there.any() else None


def main(seeds=100):
    print(f"| Weights, variance | Got there, of {seeds} | Median epochs | Epochs per success |")
    print("|---|---|---|---|")
    for name, start in STARTS.items():
        runs = [epochs_needed(network(seed, *start), seed) for seed in range(seeds)]
        solved = [epochs for epochs in runs if epochs]
        spent = sum(epochs or EPOCHS for epochs in runs)  # with the stalled runs' epochs
        print(f"| {name} | {len(solved)} | {np.median(solved):,.0f} | {spent / len(solved):,.0f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
