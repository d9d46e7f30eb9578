"""The interfaces that have no peer, at their usual size and at ten times that."""

import subprocess
import sys
import time
import timeit

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value

RANDOM = np.random.default_rng(0)


def chain_of_neurons(count):
    a = Value(0.5, "x")
    for n in range(1, count + 1):
        z = Value(0.9, f"w{n}") * a + Value(0.1, f"b{n}")
        a = bp.sigmoid(z)
        z.label, a.label = f"z{n}", f"a{n}"
    return a


def explain(size):
    output = chain_of_neurons(size)
    return lambda: bp.explain(output, "w1").text


def check_worksheet(size):
    sheet = bp.explain(chain_of_neurons(size), "w1").worksheet
    return lambda: bp.check_worksheet(sheet).ok


def draw(size):
    output = chain_of_neurons(size)
    return lambda: bp.draw(output).svg


def vmap(size):
    w, x = RANDOM.normal(size=(64, 10)), RANDOM.normal(size=(size, 64))
    return lambda: bp.vmap(bp.grad(lambda w, x: np.tanh(x @ w).sum()), (None, 0))(w, x)


def slicing(size):
    x = Tensor(RANDOM.normal(size=(size, 64)))
    return lambda: sum(row for row in x).sum().backward()


def gathering(size):
    table, picks = Tensor(RANDOM.normal(size=(size, 32))), RANDOM.integers(size, size=size)
    return lambda: table[picks].sum().backward()


def einsum(size):
    q, k = (Tensor(RANDOM.normal(size=(size, 16, 32))) for _ in range(2))
    return lambda: np.einsum("bqd,bkd->bqk", q, k).sum().backward()


WORK = {
    "`explain`, neurons in a chain": (explain, 8),
    "`check_worksheet` of that explanation": (check_worksheet, 8),
    "`draw` of that graph": (draw, 8),
    "eager `vmap(grad)`, examples": (vmap, 100),
    "a loop over `x[i]` and backward, rows": (slicing, 100),
    "`x[indices]` and backward, rows": (gathering, 1000),
    "`einsum` and backward, matrices": (einsum, 32),
}


def timings():
    """(name, usual size, its time, the time at ten times the size) for each kind of work."""
    return [
        (name, size, *[min(timeit.repeat(make(n), number=1, repeat=7)) for n in (size, 10 * size)])
        for name, (make, size) in WORK.items()
    ]


def import_times(turns=15):
    """Of NumPy and of this package, each less the interpreter's own start."""
    best = dict.fromkeys(["sys", "numpy", "tinygrad_bp"], np.inf)
    for _ in range(turns):
        for name in best:
            start = time.perf_counter()
            # -E ignores PYTHONDONTWRITEBYTECODE, as users have their bytecode cached.
            subprocess.run([sys.executable, "-E", "-c", f"import {name}"], check=True)
            best[name] = min(best[name], time.perf_counter() - start)
    return best["numpy"] - best["sys"], best["tinygrad_bp"] - best["sys"]
