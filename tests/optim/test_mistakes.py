"""What newcomers get wrong is refused in their terms, and what only looks like it is not."""

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value, nn, optim
from tinygrad_bp.errors import GraphError
from tinygrad_bp.graph import replace_value, value_of


class Bowl(nn.Module):
    """Descent at rate 1/4 halves its weight in each step."""

    def __init__(self, kind):
        self.weight = Value(8.0) if kind is Value else Tensor([8.0])

    def forward(self):
        return self.weight * self.weight


@pytest.fixture(params=[Value, Tensor])
def model(request):
    return Bowl(request.param)


@pytest.fixture
def optimizer(model):
    return optim.SGD(model.parameters(), lr=0.25)


@pytest.fixture(params=["eager", "compiled"])
def wrap(request):
    return bp.jit if request.param == "compiled" else lambda function: function


@pytest.mark.parametrize("clipped", [False, True])
def test_a_forgotten_zero_grad_is_refused(model, optimizer, wrap, clipped):
    @wrap
    def step():
        model().backward()
        if clipped:
            optim.clip_grad_norm(model.parameters(), 100)
        optimizer.step()

    step()
    assert model.weight.grad == 16
    with pytest.raises(GraphError, match=r"optimizer\.zero_grad\(\)"):
        step()
    assert model.weight.data == 4
    optimizer.zero_grad()
    step()
    assert model.weight.data == 2


def zero_in_place(weight):
    if isinstance(weight, Value):
        weight.grad *= 0
    elif weight.grad is not None:
        weight.grad[...] = 0


@pytest.mark.parametrize("when", ["first", "last", "outside"])
@pytest.mark.parametrize(
    "clear",
    [
        lambda model: model.zero_grad(),
        lambda model: setattr(model.weight, "grad", 0),
        lambda model: zero_in_place(model.weight),
    ],
)
def test_every_way_of_clearing_counts(model, optimizer, wrap, clear, when):
    @wrap
    def step():
        if when == "first":
            clear(model)
        model().backward()
        optimizer.step()
        if when == "last":
            clear(model)

    for _ in range(3):
        step()
        if when == "outside":
            clear(model)
    assert model.weight.data == 1


def test_gradients_may_add_up_before_a_step(model, optimizer, wrap):
    half = wrap(lambda: (model() / 2).backward())
    finish = wrap(lambda: (half(), optimizer.step()))
    for _ in range(3):
        optimizer.zero_grad()
        half()
        finish()
    assert model.weight.data == 1


def test_compiled_gradients_may_feed_eager_steps(model, optimizer):
    differentiate = bp.jit(lambda: (optimizer.zero_grad(), model().backward()))
    for _ in range(3):
        differentiate()
        optimizer.step()
    optimizer.step()  # the same gradient once more, which nothing was added to
    assert model.weight.data == 0


def test_an_optimizer_of_another_model_is_refused(model, wrap):
    optimizer = optim.Adam(Bowl(type(model.weight)).parameters())

    @wrap
    def step():
        optimizer.zero_grad()
        model().backward()
        optimizer.step()

    with pytest.raises(GraphError, match="the model that computes the loss"):
        step()


def test_a_step_needs_a_backward_pass_but_not_a_slope(model, optimizer):
    with pytest.raises(GraphError, match=r"loss\.backward\(\)"):
        optimizer.step()
    (0 * model()).backward()
    optimizer.step()
    assert model.weight.data == 8


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        (nn.ReLU().parameters(), r"empty.*bp\.Tensor\(array\)"),
        (nn.Linear(1, 1), r"model\.parameters\(\)"),
        (nn.Linear(1, 1).parameters, r"model\.parameters\(\)"),
        (Tensor([1, 2]), r"\[w, b\]"),
        ([np.ones(2)], "only a Tensor or a Value"),
        ([0.1 * Tensor([1, 2])], r"Tensor\(0\.1 \* array\)"),
    ],
)
def test_what_cannot_be_trained_is_refused(params, cause):
    with pytest.raises((TypeError, ValueError, GraphError), match=cause):
        optim.SGD(params, lr=0.1)


def test_a_parameter_listed_twice_moves_once(model):
    optimizer = optim.SGD(iter([model.weight, model.weight]), lr=0.25)
    model().backward()
    optimizer.step()
    assert model.weight.data == 4


def test_state_that_was_read_stays_as_it_was_read(wrap):
    state = Tensor([1.0], requires_grad=False)

    @wrap
    def swap():
        old = value_of(state)
        replace_value(state, old + 1)
        return old

    assert [swap()[0] for _ in range(2)] == [1, 2]
