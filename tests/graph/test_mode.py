import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_bp as bp
from tinygrad_bp import Tensor, Value
from tinygrad_bp.errors import AnomalyError


def records():
    return (Value(1) * 2).requires_grad and (Tensor(1) * 2).requires_grad


def test_no_grad_is_per_thread():
    with ThreadPoolExecutor(1) as other:
        assert other.submit(records).result()
        with bp.no_grad():
            assert other.submit(records).result()
            assert not records()
            assert bp.grad(np.sin)(0.0) == 1


def test_no_grad_is_per_task():
    async def pause_inside():
        with bp.no_grad():
            await asyncio.sleep(0.01)

    async def main():
        task = asyncio.create_task(pause_inside())
        await asyncio.sleep(0)
        result = records()
        await task
        return result

    assert asyncio.run(main())


@pytest.mark.parametrize("kind", [Value, Tensor])
def test_detect_anomaly_names_the_op_and_the_line(kind):
    with bp.detect_anomaly():
        with pytest.raises(AnomalyError, match=r"log gave NaN.*x = -1.*test_mode.py.*np\.log"):
            np.log(kind(-1, "x"))
        y = np.sqrt(kind(0)) * 2
        with pytest.raises(AnomalyError, match=r"sqrt gave infinity in the backward.*y = np\.sqrt"):
            y.backward()
        bp.sigmoid(kind(-800)).backward()
