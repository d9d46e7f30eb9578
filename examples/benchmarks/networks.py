"""Six sigmoid networks with squared error, and one step of SGD on them in each library."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.ndimage import zoom
from sklearn.datasets import load_digits, make_moons

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

RATE = 0.1


@dataclass
class Network:
    sizes: tuple[int, ...]
    batch: int
    dtype: str
    batches: int  # in the data set
    epochs: int  # in one timed run

    @property
    def name(self):
        return f"{'-'.join(map(str, self.sizes))}, batch {self.batch}, {self.dtype}"

    @property
    def flops(self):
        """Of the products: forward, for the weights, and for the inputs of all layers but one."""
        layers = [2 * self.batch * a * b for a, b in pairwise(self.sizes)]
        return 3 * sum(layers) - layers[0]

    @property
    def tolerance(self):
        return 1e-7 if self.dtype == "float64" else 2e-3

    @cached_property
    def data(self):
        """Two moons for two inputs, and else handwritten digits, enlarged to fit."""
        count = self.batch * self.batches
        if self.sizes[0] == 2:
            x, y = make_moons(count, noise=0.1, random_state=0)
            return x.astype(self.dtype), y[:, None].astype(self.dtype)
        digits = load_digits()
        scale = np.ceil(self.sizes[0] ** 0.5) / 8
        x = zoom(digits.images / 16, (1, scale, scale), order=1).reshape(len(digits.images), -1)
        rows = np.arange(count) % len(x)
        y = np.eye(self.sizes[-1])[digits.target[rows] % self.sizes[-1]]
        return x[rows, : self.sizes[0]].astype(self.dtype), y.astype(self.dtype)

    def batched(self):
        return [x.reshape(self.batches, self.batch, -1) for x in self.data]

    def model(self):
        return nn.MLP(self.sizes, dtype=self.dtype, seed=0)

    def weights(self):
        return [p.data.copy() for p in self.model().parameters()]


NETWORKS = [
    Network((2, 2, 2, 1), 1, "float64", 1000, 100),
    Network((2, 16, 16, 1), 100, "float64", 100, 50),
    Network((64, 32, 10), 32, "float32", 56, 200),
    Network((400, 25, 10), 128, "float32", 40, 50),
    Network((784, 128, 10), 64, "float32", 100, 10),
    Network((1024, 1024, 1024, 10), 256, "float32", 14, 3),
]


def our_step(network):
    model = network.model()
    optimizer = optim.SGD(model.parameters(), RATE)

    def step(x, y):
        optimizer.zero_grad()
        loss = bp.squared_error(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step, lambda: [p.data for p in model.parameters()]


def numpy_step(network):
    weights = network.weights()
    layers = list(zip(weights[::2], weights[1::2], strict=True))

    def step(x, y):
        outputs = [x]
        for w, b in layers:
            z = outputs[-1] @ w
            z += b
            np.exp(np.negative(z, out=z), out=z)
            z += 1
            outputs.append(np.reciprocal(z, out=z))
        delta = outputs[-1] - y
        loss = np.vdot(delta, delta) / (2 * len(x))
        delta *= RATE / len(x)
        for number in reversed(range(len(layers))):
            (w, b), a = layers[number], outputs[number + 1]
            delta *= a
            delta *= 1 - a
            earlier = delta @ w.T if number else None
            w -= outputs[number].T @ delta
            b -= delta.sum(0)
            delta = earlier
        return loss

    return step, lambda: weights


def torch_step(network):
    import torch

    weights = [torch.tensor(w, requires_grad=True) for w in network.weights()]

    def step(x, y):
        for w, b in zip(weights[::2], weights[1::2], strict=True):
            x = torch.addmm(b, x, w).sigmoid_()
        loss = torch.nn.functional.mse_loss(x, y, reduction="sum") / (2 * len(y))
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():  # a third of the time of torch.optim.SGD on the small networks
            torch._foreach_add_(weights, gradients, alpha=-RATE)
        return loss

    return step, lambda: [w.detach().numpy() for w in weights]


def cost(weights, x, y, sigmoid):
    for w, b in zip(weights[::2], weights[1::2], strict=True):
        x = sigmoid(x @ w + b)
    return ((y - x) ** 2).sum() / (2 * len(y))


def autograd_step(network):
    from autograd import value_and_grad
    from autograd.scipy.special import expit

    weights, both = network.weights(), value_and_grad(cost)

    def step(x, y):
        loss, gradients = both(weights, x, y, expit)
        for w, gradient in zip(weights, gradients, strict=True):
            w -= RATE * gradient
        return loss

    return step, lambda: weights


def mygrad_step(network):
    import mygrad
    from mygrad.nnet.activations import sigmoid

    mygrad.turn_memory_guarding_off()
    weights = [mygrad.tensor(w) for w in network.weights()]

    def step(x, y):
        loss = cost(weights, x, y, sigmoid)
        loss.backward()
        for w in weights:
            w.data -= RATE * w.grad
        return loss

    return step, lambda: [w.data for w in weights]


def jax_update(weights, batch):
    import jax

    loss, gradients = jax.value_and_grad(cost)(weights, *batch, jax.nn.sigmoid)
    return [w - RATE * gradient for w, gradient in zip(weights, gradients, strict=True)], loss
