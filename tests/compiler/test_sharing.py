import pytest

from tinygrad_bp.compiler.sharing import Sharing


@pytest.mark.parametrize("helps_at_first", [True, False])
def test_nearly_all_steps_run_the_faster_way_also_when_that_changes(helps_at_first):
    sharing = Sharing()
    for helps in (helps_at_first, not helps_at_first):
        faster = []
        for _ in range(20_000):
            faster.append(sharing.on == helps)
            sharing.report(1e-4 if faster[-1] else 1.6e-4)
        assert sum(faster) > 0.9 * len(faster)
