"""Grouping terms into kernels, so that values pass in registers instead of through memory.

An elementwise term joins the kernel that makes its input, be that a loop or a matrix product. If
it cannot, it floats until something needs it, and is then computed in the consumer's kernel.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.compiler.planning.kernels import Instruction, Kernel, Product, Store
from tinygrad_bp.compiler.planning.layout import Buffer, View, dense, scratch, squeezed
from tinygrad_bp.compiler.planning.lowering import (
    ADD_AT,
    ADD_ROWS,
    FAIL_IF,
    REDUCTIONS,
    TAKE_ROWS,
    VIEWS,
    Lowering,
)
from tinygrad_bp.compiler.planning.scalar_table import SCALAR_TABLE
from tinygrad_bp.compiler.planning.terms import Term
from tinygrad_bp.compiler.program import INPUT, LITERAL

# LLVM's time grows faster than the length of a basic block.
_MAX_BODY = 160
_MAX_FLOATING = 64
_IN_PLACE_FROM = 2**13  # entries of a batch
_COMBINE = dict(zip(REDUCTIONS, ("add", "maximum", "minimum"), strict=True))


class Fusion:
    def __init__(self, lowering: Lowering, input_count: int) -> None:
        self.lowering = lowering
        self.kernels: list[Kernel] = []
        self.views: dict[Term, View] = {}  # terms that are in memory
        self.copies: dict[Term, View] = {}  # in C order, of terms that lie in another
        self.homes: dict[Term, Kernel] = {}  # terms that a kernel computes
        self.registers: dict[tuple[Kernel, Any], int] = {}
        self.floating: dict[Term, int] = {}  # each with the size of its floating tree
        self.inputs: dict[int, Buffer] = {}

        targets = [
            (x, dense(Buffer(x.dtype, x.size, input_count + number), x.shape))
            for number, x in enumerate(lowering.outputs)
        ]
        for place, x in lowering.updates.items():
            old = self.inputs[place] = Buffer(x.dtype, x.size, place)
            targets.append((x, dense(Buffer(x.dtype, x.size, replaces=old), x.shape)))
        roots = [*lowering.checks, *[x for x, _ in targets]]
        order = _in_order(roots, lowering.made.values())
        self.uses = Counter([*roots, *[arg for x in order for arg in x.args]])
        self.targets = self._pass_back(dict(targets), order)

        self.read_in_place = _only_multiplied(order, self.uses)
        for term in order:
            self._visit(term)
        for term, target in targets:
            if term.size and (term not in self.floating or self.targets[term] is not target):
                self._memory(term)
            if term.size and (
                term not in self.views or self.views[term].buffer is not target.buffer
            ):
                self._write(term, target)
                self.views.setdefault(term, target)

    def _pass_back(self, targets: dict[Term, View], order: list[Term]) -> dict[Term, View]:
        """Let what becomes an output be computed in the output's own memory."""
        for term in reversed(order):
            writes_over = term.op in (ADD_AT, ops.put) and self._owns(term.args[0])
            if term in targets and (writes_over or term.op is ops.reshape):
                source = term.args[0]
                targets.setdefault(source, dense(targets[term].buffer, source.shape))
        return targets

    def _owns(self, term: Term) -> bool:
        """Whether the one consumer of `term` may overwrite it."""
        return self.uses[term] == 1 and term.op not in (INPUT, LITERAL, *VIEWS)

    def _visit(self, term: Term) -> None:
        op, args = term.op, term.args
        if op is INPUT:
            place = term.params["place"]
            buffer = self.inputs.setdefault(place, Buffer(term.dtype, term.size, place))
            self.views[term] = dense(buffer, term.shape)
        elif term.on_host or op is FAIL_IF or op is SCALAR_TABLE:
            self._special(term)
        elif term in self.read_in_place:
            pass  # the product finds the rows itself
        elif op is LITERAL:
            pass  # written into each kernel that uses it
        elif term.elementwise or op is TAKE_ROWS or self._is_alias(term):
            self._float(term)
        elif op in VIEWS:
            self.views[term] = self._view(term)
        elif op in REDUCTIONS:
            self._reduce(term)
        elif op in (ops.matmul, ops.chain_matmul):
            self._multiply(term)
        elif op is ops.concatenate:
            result, axis = self._allocate(term), term.params["axis"]
            spans = pairwise(accumulate((x.shape[axis] for x in args), initial=0))
            for part, span in zip(args, spans, strict=True):
                self._write(part, result.at((*[slice(None)] * axis, slice(*span))))
        else:
            self._overwrite(term)

    # Elementwise terms

    def _is_alias(self, term: Term) -> bool:
        """A reshape of a computed value that only adds or drops axes of length one."""
        if term.op is not ops.reshape or term.args[0] in self.views:
            return False
        return squeezed(term.shape) == squeezed(term.args[0].shape)

    def _float(self, term: Term) -> None:
        self.floating[term] = 1 + sum(self.floating.get(x, 0) for x in term.args)
        aligned = [x for x in term.args if x.size == term.size and term.op is not TAKE_ROWS]
        fresh = any(x in self.homes and not self.homes[x].awaited for x in aligned)
        if fresh or self.floating[term] > _MAX_FLOATING:
            self._compute(term, term.shape)

    def _compute(
        self, term: Term, shape: Any, after: Iterable[Kernel] = (), accepts: Any = None
    ) -> tuple[Kernel, int]:
        """A kernel over `shape` that runs after `after`, and its instruction that gives `term`."""
        size = math.prod(shape)
        tree, edge = self._floating_tree(term, size)
        candidates = [self.homes[x] for x in edge if x in self.homes and x.size == size]
        kernel = max(candidates, key=lambda k: k.level, default=None)
        if kernel is not None:
            waits = set(after)
            for x in edge:
                if self.homes.get(x) is not kernel or x.size != size:
                    waits.update(self._memory(x).buffer.writers)
            for x in tree:
                if x.op is TAKE_ROWS:
                    waits.update(k for arg in x.args for k in self._memory(arg).buffer.writers)
            fits = not tree or len(kernel.body) + len(tree) <= _MAX_BODY
            if not (fits and kernel.can_follow(waits) and (accepts is None or accepts(kernel))):
                kernel = None
        kernel = kernel or self._kernel(shape)
        kernel.follow(after)
        for x in tree:
            self._place(x, kernel)
        return kernel, self._operand(term, kernel, shape)

    def _floating_tree(self, term: Term, size: int) -> tuple[list[Term], list[Term]]:
        """The floating terms that share a loop with `term`, in order, and what they read."""
        tree: dict[Term, None] = {}
        edge: dict[Term, None] = {}

        def visit(x: Term) -> None:
            if x in self.floating and x.size == size:
                if x not in tree:
                    for arg in x.args if x.op is not TAKE_ROWS else ():
                        visit(arg)
                    tree[x] = None
            elif x.op is not LITERAL:
                edge[x] = None

        visit(term)
        # Smaller floating inputs get their own kernels first. That can settle parts of this tree.
        pending = [x for x in edge if x in self.floating]
        pending += [
            arg for x in tree if x.op is TAKE_ROWS for arg in x.args if arg in self.floating
        ]
        for x in pending:
            self._memory(x)
        return self._floating_tree(term, size) if pending else (list(tree), list(edge))

    def _place(self, term: Term, kernel: Kernel) -> None:
        if term.op is TAKE_ROWS:
            table, rows = map(self._memory, term.args)
            view = _at_rows(table, rows).over(term.shape)
            register = self._load(view, kernel)
        elif term.op is ops.reshape:
            register = self._operand(term.args[0], kernel, term.args[0].shape)
        else:
            args = tuple(self._operand(x, kernel, term.shape) for x in term.args)
            register = kernel.emit(Instruction(term.op.name, term.dtype, args))
        del self.floating[term]
        self.homes[term], self.registers[kernel, term] = kernel, register

    def _operand(self, term: Term, kernel: Kernel, shape: Any) -> int:
        if term.op is LITERAL:
            return kernel.emit(Instruction("literal", term.dtype, detail=term.number))
        if self.homes.get(term) is kernel:
            return self.registers[kernel, term]
        return self._load(self._memory(term).over(shape), kernel)

    def _load(self, view: View, kernel: Kernel) -> int:
        if (kernel, view) not in self.registers:
            kernel.follow([*view.buffer.writers, *(view.rows.buffer.writers if view.rows else ())])
            load = Instruction("load", view.buffer.dtype, detail=view)
            self.registers[kernel, view] = kernel.emit(load)
        return self.registers[kernel, view]

    # Memory

    def _kernel(self, shape: Any) -> Kernel:
        self.kernels.append(Kernel(squeezed(shape)))
        return self.kernels[-1]

    def _allocate(self, term: Term, order: Sequence[int] | None = None) -> View:
        self.views[term] = self.targets.get(term) or scratch(term.shape, term.dtype, order)
        return self.views[term]

    def _memory(self, term: Term, c_order: bool = False) -> View:
        if term not in self.views:
            if term.op is ops.reshape:  # an alias
                view: Any = self._memory(term.args[0], c_order).reshaped(term.shape)
                self.views[term] = view
                self.floating.pop(term, None)
                return view
            kernel, value = self._compute(term, term.shape)
            order = None if c_order else _with_unit_axes(kernel.axis_order(), term.shape)
            self._store(kernel, value, self._allocate(term, order))
        return self.views[term]

    def _store(
        self, kernel: Kernel, value: int, view: View, how: str = "assign", shape: Any = None
    ) -> None:
        kernel.stores.append(Store(value, view.over(view.shape if shape is None else shape), how))
        if kernel not in view.buffer.writers[-1:]:
            view.buffer.writers.append(kernel)

    def _write(self, term: Term, view: View) -> None:
        self._store(*self._compute(term, view.shape), view)

    def _view(self, term: Term) -> View:
        source, op, params = term.args[0], term.op, term.params
        view = self._memory(source, c_order=op is ops.reshape)
        if op is ops.reshape:
            if view.reshaped(term.shape) is None:
                if source not in self.copies:
                    self.copies[source] = dense(self._allocate(term).buffer, source.shape)
                    self._write(source, self.copies[source])
                view = self.copies[source]
            return view.reshaped(term.shape)  # type: ignore[return-value]
        if op is ops.index:
            return view.at(params["key"])
        if op is ops.broadcast_to:
            return view.rearranged(lambda x: np.broadcast_to(x, term.shape))
        return view.rearranged(lambda x: op.forward(x, **params))

    # Other terms

    def _reduce(self, term: Term) -> None:
        source = term.args[0]
        long_axes = [axis for axis, n in enumerate(source.shape) if n != 1]
        axes = tuple(map(long_axes.index, term.params["axis"]))

        def accepts(kernel: Kernel) -> bool:
            plain = all(store.how != "increment" for store in kernel.stores)
            return plain and kernel.product is None and kernel.reduced in ((), axes)

        kernel, value = self._compute(source, source.shape, accepts=accepts)
        kernel.reduced = axes
        view = self._allocate(term, _with_unit_axes(kernel.axis_order(), source.shape))
        self._store(kernel, value, view, _COMBINE[term.op], source.shape)

    def _multiply(self, term: Term) -> None:
        left, b = term.args[0], self._memory(term.args[1])
        space = (*term.shape, left.shape[-1])
        if left in self.read_in_place:
            table, rows = map(self._memory, (left if left.op is TAKE_ROWS else left.args[0]).args)
            turn = 1 if left.op is TAKE_ROWS else -1
            numbers = rows._replace(shape=space, strides=(rows.strides[0], 0, 0)[::turn])
            strides = (0, 0, table.strides[1])[::turn]
            a = View(table.buffer, space, strides, table.offset, numbers, table.strides[0])
        else:
            a = self._memory(left).rearranged(lambda x: x[..., None, :]).over(space)
        b = b.rearranged(lambda x: x.mT[..., None, :, :]).over(space)
        weights = b.buffer.slot in self.lowering.updates and len(space) == 3
        weights = weights and (a.rows is None or not a.rows.strides[-1])
        halve = weights and space[-1] % 2 == 0 and _wants_halves(space, term.dtype.itemsize)
        if halve:
            a, b = _halves(a), _halves(b)
        kernel = self._kernel(a.shape[:-1])
        kernel.product = Product(a, b, term.op is ops.chain_matmul, [])
        kernel.follow([writer for view in kernel.reads() for writer in view.buffer.writers])
        value = kernel.emit(Instruction("product", term.dtype))
        if halve:
            parts = scratch(kernel.shape, term.dtype)
            self._store(kernel, value, parts)
            kernel = self._kernel(term.shape)
            loads = tuple(self._load(parts.at((half,)), kernel) for half in (0, 1))
            value = kernel.emit(Instruction("add", term.dtype, loads))
        self.homes[term], self.registers[kernel, term] = kernel, value

    def _overwrite(self, term: Term) -> None:
        """A term that starts from zeros or from its first input, and changes a part of that."""
        op, args = term.op, term.args
        part = args[0] if op is ADD_ROWS else args[-1]
        start = args[0] if op in (ADD_AT, ops.put) else self.lowering.literal(0, term.dtype)
        if op in (ADD_AT, ops.put) and self._owns(start):
            result = self.views[term] = self._memory(start)
        else:
            like = self._order_like(part, len(term.shape)) if op is ops.overlap_add else None
            result = self._allocate(term, like)
            self._write(start, result)
        before, result.buffer.writers = list(result.buffer.writers), []
        if op is ADD_ROWS:
            rows = self._memory(args[1])
            before += rows.buffer.writers
            view = _at_rows(result, rows)
        elif op is ops.overlap_add:
            layout = {name: x for name, x in term.params.items() if name != "shape"}
            view = result.rearranged(lambda x: ops.windows.forward(x, **layout))
        else:
            view = result.at(term.params["key"])
        alone = op in (ADD_ROWS, ops.overlap_add)  # entries may meet, which limits the loop order
        kernel, value = self._compute(part, view.shape, before, lambda kernel: not alone)
        self._store(kernel, value, view, "assign" if op in (ops.put, ops.embed) else "increment")

    def _order_like(self, term: Term, rank: int) -> list[int] | None:
        """The order in memory of the first `rank` axes of `term`, such as with channels last."""
        while term not in self.views and term.args:
            term = max(term.args, key=lambda x: (x.shape == term.shape, x.size))
        if term not in self.views or len(term.shape) < rank:
            return None
        strides = self.views[term].strides
        return sorted(range(rank), key=lambda axis: -abs(strides[axis]) or -math.inf)

    def _special(self, term: Term) -> None:
        operands = [self._memory(x) for x in term.args]
        kernel = self._kernel(())
        kernel.special, kernel.operands = term, operands
        kernel.follow([writer for view in operands for writer in view.buffer.writers])
        result = self._allocate(term)
        kernel.stores.append(Store(0, result))
        result.buffer.writers.append(kernel)


def _wants_halves(space: Sequence[int], itemsize: int) -> bool:
    """Whether two threads should each take half of the sum, and so half of the weights' rows.

    They update the same halves, so weights that fit in their caches never have to leave them.
    """
    rows, columns, depth = space
    return depth >= 3 * rows >= 48 and 2**15 <= depth * columns * itemsize <= 2**20


def _halves(view: View) -> View:
    """With the last axis cut in two, and a new first axis that picks the half."""
    half = view.shape[-1] // 2
    shape, strides = (2, *view.shape[:-1], half), (half * view.strides[-1], *view.strides)
    return view._replace(shape=shape, strides=strides, rows=view.rows and _halves(view.rows))


def _only_multiplied(order: Sequence[Term], uses: Counter[Term]) -> set[Term]:
    """Picked rows of an input, and their transposes, that are only the left side of products.

    Such a batch is read where it lies. A copy would have to travel between the threads' caches.
    """
    left_uses: Counter[Term] = Counter()
    for term in reversed(order):
        is_product = term.op is ops.matmul and len(term.shape) == 2
        swaps = term.op is ops.transpose and term.params["axes"] == (1, 0)
        if is_product or (swaps and left_uses[term] == uses[term]):
            left_uses[term.args[0]] += 1
    picked = {
        term
        for term, count in left_uses.items()
        if term.op is TAKE_ROWS and count == uses[term] and term.size >= _IN_PLACE_FROM
        if term.args[0].op is INPUT and len(term.args[0].shape) == 2
    }
    return picked | {x for x in left_uses if x.op is ops.transpose and x.args[0] in picked}


def _at_rows(table: View, rows: View) -> View:
    rest = table.shape[1:]
    numbers = rows._replace(
        shape=(*rows.shape, *[1] * len(rest)), strides=(*rows.strides, *[0] * len(rest))
    )
    strides = (*[0] * len(rows.shape), *table.strides[1:])
    return View(
        table.buffer, (*rows.shape, *rest), strides, table.offset, numbers, table.strides[0]
    )


def _with_unit_axes(order: Sequence[int], shape: Any) -> list[int]:
    """An order of the long axes of `shape`, as an order of all its axes."""
    long_axes = [axis for axis, n in enumerate(shape) if n != 1]
    return [axis for axis, n in enumerate(shape) if n == 1] + [long_axes[i] for i in order]


def _in_order(roots: Sequence[Term], made: Iterable[Term]) -> list[Term]:
    """The terms that `roots` need, in the order in which they were made."""
    needed, stack = set(roots), list(roots)
    while stack:
        for arg in stack.pop().args:
            if arg not in needed:
                needed.add(arg)
                stack.append(arg)
    return [term for term in made if term in needed]
