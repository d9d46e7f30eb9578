import numpy as np
import pytest

import tinygrad_bp as bp
from tests.nn import pytorch_cases as cases
from tinygrad_bp import Tensor, nn


def group(numbers, name):
    return {key.split()[1]: x for key, x in numbers.items() if key.split()[0] == name}


@pytest.mark.parametrize(
    ("dtype", "wrap"),
    [(np.float64, lambda f: f), (np.float32, lambda f: f), (np.float64, lambda f: bp.jit(f))],
    ids=["eager", "float32", "compiled"],
)
@pytest.mark.parametrize("name", cases.LAYERS)
def test_values_gradients_and_buffers(name, dtype, wrap):
    case, numbers = cases.LAYERS[name], cases.recorded(name)
    state = group(numbers, "before")
    layer = getattr(nn, case.layer)(**case.arguments, **({"dtype": dtype} if state else {}))
    own = layer.state_dict()
    layer.load_state_dict({key: own[key] for key in own if key == "dropout.position"} | state)
    layer.train(case.training)
    inputs = [
        Tensor(x, dtype=dtype) if x.dtype == float else x for x in group(numbers, "input").values()
    ]

    @wrap
    def both_passes():
        outputs = cases.run_layer(case, layer, inputs, case.call)
        sum((y * cases.weighting(y.shape).astype(dtype)).sum() for y in outputs).backward()
        return [y.detach() for y in outputs]

    outputs = both_passes()
    found = {
        "output": {str(i): np.asarray(y) for i, y in enumerate(outputs)},
        "input_gradient": {str(i): x.grad for i, x in enumerate(inputs) if isinstance(x, Tensor)},
        "gradient": {key: x.grad for key, x in layer.named_parameters()},
        "after": {key: x for key, x in layer.state_dict().items() if key.startswith("running")},
    }
    tolerance = 1e-11 if dtype == np.float64 else 2e-5
    for kind, arrays in found.items():
        expected = group(numbers, kind)
        assert arrays.keys() == expected.keys()
        for key, array in arrays.items():
            assert (array.dtype, array.shape) == (dtype, expected[key].shape), (kind, key)
            np.testing.assert_allclose(array, expected[key], tolerance, tolerance, err_msg=key)
