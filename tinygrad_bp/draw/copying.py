"""A graph as steps, with its gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.draw.labels import Labels
from tinygrad_bp.draw.steps import Step, reachable
from tinygrad_bp.graph import NEEDS_GRAD, Node, gradients, topological
from tinygrad_bp.ops.op import Variadic

MOST_ALIKE = 12  # arrays that a new one is compared with

Array = np.ndarray[Any, Any]


def copy_graph(output: Node, labels: Labels, seed: Any = None) -> list[Step]:
    """The steps behind `output`, each after its inputs."""
    if seed is None and ops.shape_of(output.value):
        seed = np.ones_like(output.value)
    gradient_of = gradients(output, seed) if output.flags & NEEDS_GRAD else {}
    made: dict[Node, Step] = {}
    steps: list[Step] = []
    arrays = _Arrays(labels, steps)
    for node in topological([output]):
        step = made[node] = Step(node.value, node=node, gradient=gradient_of.get(node))
        step.label = node.label or labels.nodes.get(node)
        if step.label and node.op is None and not node.flags and step.shape:
            made[node] = arrays.adopt(step)
            continue
        if (op := node.op) is not None:
            step.op, step.value, step.params, step.group = op, node.out, node.params, node.group
            step.values, step.inputs = node.values, []
            for source, value in zip(node.inputs, step.values, strict=True):
                if source is not None:
                    found = made[source]
                    if found.op is None:
                        found.value = value  # a weight may have been updated since
                        if _is_anonymous_array(found) and (same := arrays.related(value)):
                            found = same
                elif type(value) is np.ndarray and value.ndim:
                    found = arrays.step_for(value)
                else:
                    steps.append(found := Step(value))
                step.inputs.append(found)
            if op.as_written is not None:
                del step.inputs[-1]  # the shortcut to the logits, which the author never wrote
            elif op.name == "jit":
                _CompiledCall.replace_in(step)
        steps.append(step)
    return reachable(steps)


def _is_anonymous_array(leaf: Step) -> bool:
    return leaf.gradient is None and not leaf.label and bool(leaf.shape)


class _CompiledCall(Variadic):
    """A call of a compiled function, without the empty arrays that fill its unused inputs."""

    def __init__(self, step: Step, shown: list[int]) -> None:
        super().__init__(step.op.name, step.op.forward, primitive=False)
        self.whole, self.values, self.shown = step.op, step.values, shown

    @classmethod
    def replace_in(cls, step: Step) -> None:
        shown = [index for index, value in enumerate(step.values) if np.size(value)]
        step.op = cls(step, shown)
        step.inputs = [step.inputs[index] for index in shown]
        step.values = [step.values[index] for index in shown]

    def vjps(
        self, wanted: Sequence[int], g: Any, out: Any, inputs: Sequence[Any], params: dict[str, Any]
    ) -> list[Any]:
        places = [self.shown[index] for index in wanted]
        return list(self.whole.vjps(places, g, out, self.values, params))


class _Arrays:
    """Constant arrays are recorded as copies, so only their contents tell which are the same."""

    def __init__(self, labels: Labels, steps: list[Step]) -> None:
        self.steps = steps
        self.listed: set[Step] = set()
        self.known: dict[tuple[int, float], list[Step]] = {}  # by size and last entry
        for name, array in labels.arrays:
            self._remember(Step(array, label=name))

    def adopt(self, constant: Step) -> Step:
        """A labelled constant, which may have been met already as part of another."""
        for step in self._alike(constant.value):
            if step.label == constant.label and step.value is constant.value:
                step.node = constant.node
                return self._listed(step)
        return self._listed(self._remember(constant))

    def step_for(self, array: Array) -> Step:
        return self.related(array) or self._listed(self._remember(Step(array)))

    def related(self, array: Array) -> Step | None:
        """The step for an array that is known already, or that follows from a known one."""
        for step in self._alike(array):
            if array.dtype.kind not in ("f", step.value.dtype.kind):  # an index stays an index
                continue
            if step.shape == array.shape and np.array_equal(array, step.value):
                return self._listed(step)
            if step.label and np.array_equal(array.ravel(), step.value.ravel()):
                return self._derived(array, ops.reshape, step, shape=array.shape)
        # NumPy has worked out the −y and the 1 − y of a cross-entropy before the graph saw y.
        if array.dtype.kind not in "fi" or not array.size or array.flat[-1] not in (-1, 0, 1):
            return None
        for op, first, source in ((ops.subtract, [Step(1)], 1 - array), (ops.negative, [], -array)):
            for step in self._alike(source):
                if np.array_equal(source, step.value):
                    return self._derived(array, op, *first, step)
        if array.min() == -1 and np.all((array == 0) | (array == -1)):
            return self._derived(array, ops.negative, self._remember(Step(0 - array)))
        return None

    def _alike(self, array: Array) -> list[Step]:
        return self.known.setdefault((array.size, array.item(-1)), []) if array.size else []

    def _remember(self, step: Step) -> Step:
        alike = self._alike(step.value)
        if len(alike) < MOST_ALIKE:
            alike.append(step)
        return step

    def _derived(self, array: Array, op: ops.Op, *inputs: Step, **params: Any) -> Step:
        values = [self._listed(source).value for source in inputs]
        return self._listed(Step(array, op, list(inputs), values, params))

    def _listed(self, step: Step) -> Step:
        if step not in self.listed:
            self.listed.add(step)
            self.steps.append(step)
        return step
