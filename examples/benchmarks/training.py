"""Training the six networks: by `fit`, by one `jit` call a step, and eagerly."""

from functools import partial

import networks
from harness import US, Row
from networks import NETWORKS, RATE

import tinygrad_bp as bp
from tinygrad_bp import optim

FIT_TARGETS = [5, 3, 4, 2, 1.5, 1]


def our_fit(network, epochs):
    model = network.model()
    optimizer = optim.SGD(model.parameters(), RATE)
    options = {"epochs": epochs, "batch_size": network.batch, "shuffle": False, "progress": False}

    def run():
        bp.fit(model, bp.squared_error, *network.data, optimizer, **options)
        return [p.data for p in model.parameters()]

    return run


def jax_scan(update, state, batches, epochs):
    """Every step of every epoch in one compiled call."""
    import jax

    batches, state = jax.device_put(batches), [jax.device_put(state)]

    @partial(jax.jit, donate_argnums=0)
    def train(start, batches):
        return jax.lax.scan(lambda now, _: jax.lax.scan(update, now, batches), start, length=epochs)

    def run():
        state[0], losses = jax.block_until_ready(train(state[0], batches))
        return state[0], losses

    return run


def jax_fit(network, epochs):
    run = jax_scan(networks.jax_update, network.weights(), network.batched(), epochs)
    return lambda: run()[0]


def jax_calls(network):
    import jax

    step = jax.jit(lambda weights, x, y: networks.jax_update(weights, (x, y)), donate_argnums=0)
    batches = [tuple(map(jax.device_put, pair)) for pair in zip(*network.batched(), strict=True)]
    state = [jax.device_put(network.weights())]

    def run():
        weights = state[0]
        for x, y in batches:
            weights, _ = step(weights, x, y)
        state[0] = jax.block_until_ready(weights)
        return weights

    return run


def python_loop(make_step, network, epochs=1, transform=None):
    step, weights = make_step(network)
    step = transform(step) if transform else step
    data = network.batched()
    if make_step is networks.torch_step:
        import torch

        data = map(torch.from_numpy, data)
    batches = list(zip(*data, strict=True)) * epochs

    def run():
        for x, y in batches:
            step(x, y)
        return weights()

    return run


def fit_row(network, target):
    epochs = network.epochs
    loops = {"NumPy": networks.numpy_step, "PyTorch": networks.torch_step}
    contenders = {
        US: partial(our_fit, network, epochs),
        "JAX": partial(jax_fit, network, epochs),
        **{name: partial(python_loop, step, network, epochs) for name, step in loops.items()},
    }
    steps = epochs * network.batches
    name, load = f"fit {network.name}", network.batched
    return Row(name, contenders, target, steps, network.tolerance, network.flops, load)


def rows():
    for network, target in zip(NETWORKS, FIT_TARGETS, strict=True):
        yield fit_row(network, target)
    for network in NETWORKS[:3]:
        ours = partial(python_loop, networks.our_step, network, transform=bp.jit)
        contenders = {US: ours, "JAX": partial(jax_calls, network)}
        yield Row(f"jit step {network.name}", contenders, 2, network.batches, network.tolerance)
    for peers, chosen, target in (
        ({"PyTorch": networks.torch_step}, NETWORKS, 1),
        ({"autograd": networks.autograd_step, "MyGrad": networks.mygrad_step}, NETWORKS[:3], 2),
    ):
        for network in chosen:
            steps = {US: networks.our_step} | peers
            contenders = {name: partial(python_loop, step, network) for name, step in steps.items()}
            name = f"eager step {network.name}, against {' and '.join(peers)}"
            yield Row(name, contenders, target, network.batches, network.tolerance)
