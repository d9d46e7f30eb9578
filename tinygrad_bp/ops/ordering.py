"""Sorting and searching along the last axis. Tied entries share the gradient evenly."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp.ops.elementwise import align_batched
from tinygrad_bp.ops.indexing import gather, scatter
from tinygrad_bp.ops.linear import reduce_sum, reshape
from tinygrad_bp.ops.logic import isnan, logical_or
from tinygrad_bp.ops.op import Op, shape_of
from tinygrad_bp.ops.scans import OnLastAxes

argmax = OnLastAxes("argmax_rows", lambda x: x.argmax(-1))
argmin = OnLastAxes("argmin_rows", lambda x: x.argmin(-1))
argsort = OnLastAxes("argsort", lambda x, kind: x.argsort(-1, kind))
argpartition = OnLastAxes("argpartition", lambda x, kth: x.argpartition(kth, -1))


def _rank(x: Any) -> Any:
    order = x.argsort(-1)
    ordered = np.take_along_axis(x, order, -1)
    starts = np.zeros(x.shape, np.intp)
    starts[..., 1:] = (ordered[..., 1:] != ordered[..., :-1]) * np.arange(1, x.shape[-1])
    ranks = np.empty_like(starts)
    np.put_along_axis(ranks, order, np.maximum.accumulate(starts, -1), -1)
    return ranks


# How many entries are smaller. Tied entries have one rank, and each NaN has its own.
rank = OnLastAxes("rank", _rank)


def _unsort(g: Any, out: Any, x: Any, **params: Any) -> Any:
    size, rows = math.prod(x.shape), math.prod(x.shape[:-1])
    row_starts = np.arange(rows).reshape(*x.shape[:-1], 1) * x.shape[-1]
    went, came = rank(out) + row_starts, rank(x) + row_starts
    totals = scatter(g, went, shape=(size,))
    counts = scatter(np.ones(x.shape, x.dtype), went, shape=(size,))
    return gather(totals, came) / gather(counts, came)


sort = OnLastAxes("sort", np.sort, _unsort)
partition = OnLastAxes("partition", np.partition, _unsort)


def _batch_searchsorted(batched: Sequence[bool], table: Any, x: Any, side: str) -> Any:
    if not batched[0]:
        return searchsorted(table, x, side=side)
    table, x = align_batched(batched, (table, reshape(x, shape=(*shape_of(x), 1))))
    if side == "left":
        before = logical_or(table < x, isnan(x) > isnan(table))
    else:
        before = logical_or(table <= x, isnan(x))
    return reduce_sum(before, axis=(before.ndim - 1,), keepdims=False)


searchsorted: Op = Op("searchsorted", np.searchsorted, batch=_batch_searchsorted)
