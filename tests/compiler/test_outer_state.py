"""A compiled function gives what the eager one would, or an error that names the cause."""

import dataclasses
import functools
import itertools
import random
import sys
import time
import types

import numpy as np
import pandas as pd
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value, nn
from tinygrad_bp.errors import TraceError

SCALE = 2.0
COUNT = 0


def helper(x):
    return x * SCALE


def test_a_global_read_through_another_function(monkeypatch, compilations):
    f = bp.jit(lambda x: helper(x) + 1)
    for scale in np.linspace(2, 3, 20).tolist():
        monkeypatch.setattr(sys.modules[__name__], "SCALE", scale, raising=False)
        assert f(1.0) == pytest.approx(scale + 1)
    assert len(compilations) == 2


def test_a_closure_variable():
    k = 2
    f = bp.jit(lambda x: x**k)
    assert f(3.0) == 9
    k = 3
    assert f(3.0) == 27


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 2.0


class Plain:
    k = 2.0

    @property
    def twice(self):
        return self.k * 2


def module():
    made = types.ModuleType("settings")
    made.k = 2.0
    return made


@pytest.mark.parametrize("make", [Slotted, Plain, module, lambda: types.SimpleNamespace(k=2.0)])
@pytest.mark.parametrize("passed", [False, True])
def test_an_attribute(make, passed):
    cfg = make()
    f = bp.jit(lambda x, own=cfg: x * own.k)
    args = (1.0, cfg)[: 1 + passed]
    assert f(*args) == f(*args) == 2
    cfg.k = 5.0
    assert f(*args) == 5


def test_properties_methods_partials_and_class_attributes():
    class Own(Plain):
        def scaled(self, x):
            return x * self.twice

    f = bp.jit(functools.partial(Own().scaled))
    assert f(1.0) == f(1.0) == 4
    Own.k = 3.0
    assert f(1.0) == 6


@pytest.mark.parametrize("make", [dict, lambda k: pd.DataFrame({"k": k})])
def test_an_entry_of_a_container(make):
    cfg = make(k=[2.0])
    f = bp.jit(lambda x: x * cfg["k"][0])
    assert f(1.0) == f(1.0) == 2
    cfg["k"] = [4.0]
    assert f(1.0) == 4


@pytest.mark.parametrize("size", [4, 400_000])
@pytest.mark.parametrize("use", [lambda a: a, np.transpose, lambda a: a[::2], np.mean, np.sin])
def test_an_arrays_contents(size, use):
    array = np.zeros((size // 2, 2))
    f = bp.jit(lambda x: (x * use(array)).sum())
    for number in range(6):
        array[:] = number
        assert f(2.0) == pytest.approx(2 * use(array).sum())


def test_a_large_array_must_feed_a_node_or_be_an_argument():
    large = np.ones(3_000_000)
    assert bp.jit(lambda x: (x * large).sum())(1.0) == len(large)
    with pytest.raises(TraceError, match=r"`large`.*as an argument"):
        bp.jit(lambda x: x * large.mean())(1.0)


@pytest.mark.parametrize("kind", [Value, Tensor])
def test_a_parameter(kind, compilations):
    p = kind(2)
    f = bp.no_grad()(bp.jit(lambda x: x * p))
    assert f(1.0) == f(1.0) == 2
    p.data -= 1
    assert f(1.0) == 1
    p.data = 7
    assert (f(1.0), len(compilations)) == (7, 1)


def test_eval_and_dropout(compilations):
    eager, model = nn.Dropout(0.5, seed=0), nn.Dropout(0.5, seed=0)
    f, x = bp.jit(model), np.ones(50)
    for training in (True, True, False, True, False):
        model.train(training)
        np.testing.assert_array_equal(f(x), np.asarray(eager.train(training)(x)))
    assert len(compilations) == 2


def test_a_python_if():
    p = Tensor(1.0)
    for function in (
        lambda x: x if x > 0 else -x,
        lambda x: x if p > 0 else -x,
        lambda x: max(x, 0),
    ):
        with pytest.raises(TraceError, match=r"np\.where"):
            bp.jit(function)(1.0)


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.normal(),
        lambda: GENERATOR.integers(2),
        lambda: random.random(),
        lambda: np.random.default_rng().normal(size=2),
        lambda: time.perf_counter(),
    ],
)
def test_random_numbers_are_never_frozen(draw):
    with pytest.raises(TraceError, match="random numbers"):
        bp.jit(lambda x: x + draw())(1.0)


def test_a_seeded_generator_inside_is_a_constant():
    f = bp.jit(lambda x: x + np.random.default_rng(1).normal())
    assert f(0.0) == np.random.default_rng(1).normal()


def test_side_effects_are_refused_and_undone():
    losses, counts, holder, numbers = [], np.zeros(1), Plain(), itertools.count()

    def count(x):
        global COUNT
        COUNT += 1

    effects = {
        "losses": lambda x: losses.append(x),
        "COUNT": count,
        "counts": lambda x: counts.__iadd__(1),
        "holder.last": lambda x: setattr(holder, "last", x),
        "numbers": lambda x: next(numbers),
    }
    for name, effect in effects.items():
        with pytest.raises(TraceError, match=f"`{name}`"):
            bp.jit(effect)(1.0)
    assert (losses, COUNT, counts[0], vars(holder), next(numbers)) == ([], 0, 0, {}, 0)


def test_work_that_only_the_first_call_does_is_not_lost():
    p, done = Tensor(1.0, requires_grad=False), []

    @bp.jit
    def f(x):
        if not done:
            p.data += 10
            done.append(True)
        return x + p

    assert [f(1.0), f(2.0), f(3.0)] == [12, 13, 14]
