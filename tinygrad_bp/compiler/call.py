"""Calling one compiled trace: check that it still applies, run it, and wrap its results."""

from collections.abc import Sequence
from ctypes import string_at
from gc import get_referents
from typing import Any, NamedTuple

import numpy as np

from tinygrad_bp import tree
from tinygrad_bp.compiler.binding import Binding
from tinygrad_bp.compiler.cache import executable_for
from tinygrad_bp.compiler.outputs import CompiledOutput, operands_of
from tinygrad_bp.compiler.trace import Result, Trace
from tinygrad_bp.graph import NEEDS_GRAD, Value
from tinygrad_bp.graph.storage import ArrayNode

STALE: Any = object()  # the trace does not describe this call
EAGER: Any = object()  # no trace can


class _Steady(NamedTuple):
    """What the last call saw. While every reference is the same, nothing needs a second look."""

    holders: list[Any]
    references: tuple[Any, ...]  # kept alive, so that no other object takes their addresses
    addresses: bytes
    binding: Binding
    numbers: Any  # None if they differ from call to call
    arrays: tuple[Any, ...]
    written: set[int]  # the ids of the arrays that are updated in place


def _addresses(objects: tuple[Any, ...]) -> bytes:
    """The tuple's own memory: comparing that is five times as fast as `is` on each item."""
    return string_at(id(objects) + tuple.__basicsize__, len(objects) * tuple.__itemsize__)


class Call:
    def __init__(self, trace: Trace, lock: Any) -> None:
        self.trace, self.snapshot = trace, trace.snapshot
        program = trace.program
        self.executable = executable_for(program)
        self.outputs = [program.steps[step][3:5] for step in program.outputs]
        self.lock = lock if program.updates else None
        self.writes_numbers = len(trace.array_arguments) in program.updates
        self.takes_nodes = any(type(s.handle) is int for s in (*trace.scalars, *trace.tensors))
        self.gradients: dict[int, Any] = {}
        self.rules = {
            result.output: CompiledOutput(program, result.output)
            for result in trace.results
            if result.output is not None and result.differentiable and not trace.ran_backward
        }
        self.steady: _Steady | None = None

    def __call__(self, leaves: Sequence[Any], arguments: list[Any]) -> Any:
        """`arguments` are the arrays among `leaves`, C-contiguous."""
        if self.lock is None:
            return self._run(leaves, arguments)
        with self.lock:
            return self._run(leaves, arguments)

    def _references(self, holders: list[Any]) -> tuple[Any, ...]:
        return *get_referents(*holders), *map(dict.get, self.snapshot.dicts, self.snapshot.names)

    def _run(self, leaves: Sequence[Any], arguments: list[Any]) -> Any:
        steady = self.steady
        if steady is not None:
            holders, _, addresses, binding, numbers, arrays, written = steady
            if _addresses(self._references(holders)) != addresses or (
                numbers is None and not binding.scalars_fit()
            ):
                steady = self.steady = None
        if steady is None:
            binding = Binding(self.trace, leaves)
            if self.snapshot.changed_reference() or not binding.fits():
                return STALE
            if binding.is_aliased():
                return EAGER
        if self.snapshot.arrays and self.snapshot.changed_array():
            return STALE
        operands = operands_of(binding, leaves, arguments) if self.rules else None
        if steady is None:
            numbers, arrays = None, tuple(binding.arrays(self.gradients))
            written = {id(node.value) for state, node in binding.tensors if state.writes_value}
        if written:
            for number, x in enumerate(arguments):
                if id(x) in written or id(x.base) in written:
                    arguments[number] = x.copy()
        if numbers is None:
            numbers = binding.numbers(leaves)
        outputs = [np.empty(shape, dtype) for shape, dtype in self.outputs]

        self.executable((*arguments, numbers, *arrays, *outputs))

        if self.writes_numbers:
            binding.store_numbers(numbers)
        if steady is None:
            binding.store_gradients((*arguments, numbers, *arrays))
            self._settle(binding, numbers, arrays, written)
        results = [self._result(result, outputs, operands) for result in self.trace.results]
        structure = self.trace.structure
        return results[0] if structure is tree.LEAF else tree.unflatten(structure, results)

    def _settle(
        self, binding: Binding, numbers: Any, arrays: tuple[Any, ...], written: set[int]
    ) -> None:
        """Remember this call's inputs, if the next call could use them as they are."""
        in_use = set(map(id, arrays))
        copied = any(id(array) not in in_use for array in self.trace.outer.values())
        if self.takes_nodes or copied or self.snapshot.reach.hidden or not binding.fits():
            return
        holders = [*self.snapshot.holders]
        for state, node in binding.tensors:
            holders += [state.handle, node]
        if self.writes_numbers or self.trace.float_arguments:
            numbers = None
        else:
            holders += [node for _, node in binding.scalars]
        seen = self._references(holders)
        self.steady = _Steady(holders, seen, _addresses(seen), binding, numbers, arrays, written)

    def _result(self, result: Result, outputs: list[Any], operands: Any) -> Any:
        output, fixed, is_value, differentiable, finish = result
        if output is None:
            return fixed.copy() if isinstance(fixed, np.ndarray) else fixed
        array = outputs[output]
        if not differentiable:
            return (finish or float)(array) if is_value else array if array.ndim else array[()]
        node = Value.constant(float(array)) if is_value else ArrayNode(array, 0)
        if output in self.rules:
            node.flags = NEEDS_GRAD
            node.link(self.rules[output], operands[0], operands[1], {})
        handle = node.handle()
        return handle if finish is None else finish(handle)
