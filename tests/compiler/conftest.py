import pytest

from tinygrad_bp.compiler import cache


@pytest.fixture
def compilations(monkeypatch):
    """The programs that are compiled during the test."""
    programs, real = [], cache.Executable
    cache._executables.clear()
    monkeypatch.setattr(cache, "Executable", lambda p: programs.append(p) or real(p))
    return programs
