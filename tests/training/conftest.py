import pytest


@pytest.fixture(params=[False, True], ids=["eager", "compiled"])
def compiled(request):
    return request.param
