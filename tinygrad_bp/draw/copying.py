"""A graph as steps, with its gradients."""

from collections import deque
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.draw.labels import Labels
from tinygrad_bp.draw.steps import Step, reachable
from tinygrad_bp.graph import NEEDS_GRAD, Node, gradients, topological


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
        steps.append(step)
    return reachable(steps)


def _is_anonymous_array(leaf: Step) -> bool:
    return leaf.gradient is None and not leaf.label and bool(leaf.shape)


class _Arrays:
    """Constant arrays are recorded as copies, so only their contents tell which are the same."""

    def __init__(self, labels: Labels, steps: list[Step]) -> None:
        self.named = [Step(array, label=name) for name, array in labels.arrays]
        self.recent: deque[Step] = deque(maxlen=16)
        self.steps = steps
        self.listed: set[Step] = set()

    def adopt(self, constant: Step) -> Step:
        """A labelled constant, which may have been met already as part of another."""
        for step in self.named:
            if step.label == constant.label and step.value is constant.value:
                step.node = constant.node
                return self._listed(step)
        self.recent.append(constant)
        return self._listed(constant)

    def step_for(self, array: np.ndarray[Any, Any]) -> Step:
        if (step := self.related(array)) is None:
            self.recent.append(step := Step(array))
        return self._listed(step)

    def related(self, array: np.ndarray[Any, Any]) -> Step | None:
        """The step for an array that is known already, or that follows from a known one."""
        known = [step for step in (*self.named, *self.recent) if step.shape == array.shape]
        for step in known:
            if _equal(array, step.value):
                return self._listed(step)
        for step in self.named:
            if step.value.size == array.size and _equal(array.ravel(), step.value.ravel()):
                return self._derived(array, ops.reshape, step, shape=array.shape)
        # NumPy has worked out the −y and the 1 − y of a cross-entropy before the graph saw y.
        if array.dtype.kind in "fi" and array.size:
            complement, opposite = 1 - array, -array
            for step in known:
                if _equal(complement, step.value):
                    return self._derived(array, ops.subtract, Step(1), step)
                if _equal(opposite, step.value):
                    return self._derived(array, ops.negative, step)
            if array.min() == -1 and np.all((array == 0) | (array == -1)):
                self.recent.append(step := Step(0 - array))
                return self._derived(array, ops.negative, step)
        return None

    def _derived(self, array: Any, op: ops.Op, *inputs: Step, **params: Any) -> Step:
        values = [self._listed(source).value for source in inputs]
        return self._listed(Step(array, op, list(inputs), values, params))

    def _listed(self, step: Step) -> Step:
        if step not in self.listed:
            self.listed.add(step)
            self.steps.append(step)
        return step


def _equal(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    return bool(a.size and a.flat[-1] == b.flat[-1] and np.array_equal(a, b))
