from collections import Counter

from scipy.stats import chisquare

from tinygrad_bp.compiler import shuffled


def test_every_order_is_equally_likely():
    counts = Counter(map(tuple, shuffled(4, 24_000, 0).tolist()))
    assert {tuple(sorted(order)) for order in counts} == {(0, 1, 2, 3)}
    assert len(counts) == 24 and chisquare(list(counts.values())).pvalue > 0.01


def test_an_epoch_does_not_depend_on_how_calls_are_cut():
    assert (shuffled(9, 5, 100)[2:] == shuffled(9, 3, 100 + 2 * 9)).all()
