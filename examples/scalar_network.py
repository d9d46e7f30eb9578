"""The scalar derivation's 2-2-2-1 network learns XOR by online descent, one example at a time.

Run: python examples/scalar_network.py [EPOCHS] [--eager]
"""

import argparse

import tinygrad_bp as bp
from tinygrad_bp.nn.textbook import ScalarNetwork

RATE = 0.1
XOR = [([0.0, 0.0], 0.0), ([0.0, 1.0], 1.0), ([1.0, 0.0], 1.0), ([1.0, 1.0], 0.0)]


def main(compiled=True, epochs=20_000):
    network = ScalarNetwork(seed=0)  # not every start gets there: see initialisation.py
    weights = network.parameters()

    def step(inputs, t):
        for w in weights:
            w.grad = 0.0
        error = (t - network(inputs)) ** 2 / 2
        error.backward()  # every gradient is known before any weight changes
        for w in weights:
            w.data -= RATE * w.grad

    step = bp.jit(step) if compiled else step
    for _ in range(epochs):
        for inputs, t in XOR:
            step(inputs, t)

    for inputs, t in XOR:
        print(f"{inputs} gives {network(inputs):.3f}, for {t:.0f}")
    return [network(inputs).data for inputs, _ in XOR]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("epochs", nargs="?", type=int, default=20_000)
    parser.add_argument("--eager", action="store_true")
    options = parser.parse_args()
    main(compiled=not options.eager, epochs=options.epochs)
