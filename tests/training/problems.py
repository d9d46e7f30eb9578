"""Small problems that several test files train on."""

import numpy as np

from tinygrad_bp import nn


def classes(count=23, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    return x, x.argmax(axis=1)


def network(seed=0, **options):
    return nn.MLP([3, 5, 3], np.tanh, None, seed=seed, **options)


def stateful_network(seed=0):
    """One with every kind of state: parameters, running statistics and a random stream."""
    rng = np.random.default_rng(seed)
    return nn.Sequential(
        nn.Linear(3, 5, bias=False, seed=rng),
        nn.BatchNorm(5),
        nn.Tanh(),
        nn.Dropout(0.2, seed=rng),
        nn.Linear(5, 3, seed=rng),
    )


def flat(model):
    return np.concatenate([p.data for p in model.parameters()], axis=None)
