"""The character-level example: a mistake in any one step is blamed on that step alone."""

import inspect

import numpy as np
import pytest

import tinygrad_bp as bp
from examples import backprop_by_hand as example
from tests.check.derivations import blamed, planted

X, Y, VOCABULARY = example.dataset()
STEPS = list(example.backward(example.forward(X, Y, VOCABULARY), X, Y, {}))


class Tampered(dict):
    """Changes some steps' results as they are stored, so that later steps build on them."""

    def __init__(self, changes):
        self.changes = changes

    def __setitem__(self, name, value):
        super().__setitem__(name, self.changes.get(name, lambda x: x)(value))


def report_for(changes, dtype=np.float64, backward=example.backward):
    nodes = example.forward(X, Y, VOCABULARY, dtype=dtype)
    return bp.compare(nodes["loss"], backward(nodes, X, Y, Tampered(changes)), labels=nodes)


def one_entry_off(x):
    x = x.copy()
    x.flat[np.argmax(np.abs(x))] *= 1.01
    return x


def test_the_example_holds(capsys):
    assert example.main() == 0
    assert "All 25 claims hold." in capsys.readouterr().out
    assert report_for({}, np.float32).ok


@pytest.mark.parametrize("step", STEPS)
def test_a_mistake_is_blamed_on_its_step_alone(step):
    assert blamed(report_for({step: np.negative})) == {step: "the sign is wrong"}
    assert list(blamed(report_for({step: one_entry_off}, np.float32))) == [step]


def test_independent_mistakes_are_each_blamed():
    report = report_for({"probs": np.negative, "normal": lambda x: 3 * x, "W2": np.transpose})
    assert blamed(report) == {
        "probs": "the sign is wrong",
        "W2": "it is transposed",
        "normal": "extra factor 3",
    }


SLIPS = [
    ("picked", '["picked"]) / m', '["picked"])', "the factor 1/m is missing, where m = 75"),
    ("probs", '/ v["probs"]', '* v["probs"]', "probs stands where 1/probs belongs"),
    ("inverse_total", '"]).sum(axis=1, keepdims=True)', '"])', "the sum over axis 1 is missing"),
    ("total", 'v["total"] ** 2', 'v["total"]', "total"),
    ("counts", ' + d["total"]', "", "the path through total is missing"),
    ("shifted", 'd["counts"] * v["counts"]', 'd["counts"]', "the factor counts, the slope of exp"),
    ("shifted", 'd["counts"] * v["counts"]', 'd["counts"] * v["shifted"]', "shifted stands where"),
    ("b2", 'd["logits"].sum(axis=0)', 'd["logits"].mean(axis=0)', "extra factor 1/m"),
    ("W2", 'v["h"].T @', 'v["scaled"].T @', "scaled stands where h belongs"),
    ("scaled", 'v["h"] ** 2', 'v["scaled"] ** 2', "scaled stands where h belongs"),
    ("scaled", '(1 - v["h"] ** 2)', 'v["h"] * (1 - v["h"])', "stands where 1 − h² belongs"),
    ("bias", 'd["scaled"].sum(axis=0', 'd["scaled"].sum(axis=1', "over axis 1 and belongs over"),
    ("gain", '* v["normal"]', '* v["centred"]', "centred stands where normal belongs"),
    ("normal", '* v["gain"]', "", "the factor gain is missing"),
    ("variance", "-0.5 * d", "-d", "the factor 1/2 is missing"),
    ("squared", '"] / (m - 1)', '"] / m', "1/75 stands where 1/74 belongs"),
    ("centred", "+ 2 * v", "+ v", "on the path through squared, the factor 2 is missing"),
    ("z", 'd["mean"] / m', 'd["mean"]', "on the path through mean, the factor 1/m is missing"),
    ("z", ' + d["mean"] / m', "", "the path through mean is missing"),
    ("flat", 'd["z"] @', 'd["centred"] @', "the gradient of centred stands where that of z"),
    ("embedded", '["embedded"].shape)', '["embedded"].shape, order="F")', "wrong order"),
    ("table", 'add_at(v["table"]', 'set_at(v["table"]', "repeated index"),
]


def set_at(shape, index, parts):
    result = np.zeros(shape)
    result[index] += parts
    return result


@pytest.mark.parametrize(("step", "right", "slip", "expected"), SLIPS)
def test_slips_in_the_source_are_named(step, right, slip, expected):
    scope = {**vars(example), "set_at": set_at}
    exec(planted(inspect.getsource(example.backward), right, slip), scope)
    found = blamed(report_for({}, backward=scope["backward"]))
    assert list(found) == [step]
    assert expected in found[step]
