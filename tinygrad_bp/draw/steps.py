"""A private copy of the graph, with its gradients, that a picture is free to rearrange."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.graph import NEEDS_GRAD, Group, Node, Tensor, gradients, topological
from tinygrad_bp.graph.backward import conform


@dataclass(slots=True, eq=False)
class Step:
    """A node, or a plain number or array that went into one. An `add` may have many inputs."""

    value: Any
    op: Any = None
    inputs: Any = ()
    values: Any = ()  # of the inputs, as the op saw them
    params: Any = None
    gradient: Any = None  # None where none arrives
    label: str | None = None
    node: Node | None = None
    group: Group | None = None
    frame: Any = None  # the innermost open `Call` around it
    box: Any = None  # the box that it is the result of
    consumer: Any = None  # (step, index of the input), where it is merged into that step's box
    uses: int = 0
    kept: bool = False  # it gets a box even without a label

    @property
    def is_number(self) -> bool:
        """Whether it is a bare number, which a formula writes out."""
        return self.op is None and not self.label and self.gradient is None and not self.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return ops.shape_of(self.value)

    def passes_gradient(self, index: int) -> bool:
        reaches = self.gradient is not None and self.inputs[index].gradient is not None
        return reaches and (self.op is ops.add or (self.op.as_written or self.op).has_rule(index))

    @np.errstate(all="ignore")
    def pull_back(self, index: int, g: Any) -> Any:
        """The part of the gradient `g` that goes to one input."""
        op = self.op.as_written or self.op
        part = g if op is ops.add else op.vjp(index, g, self.value, *self.values, **self.params)
        return conform(part, self.inputs[index].value)


@dataclass
class Labels:
    """The labels that a picture adds to those on the nodes."""

    nodes: dict[Node, str] = field(default_factory=dict)
    arrays: list[tuple[str, np.ndarray[Any, Any]]] = field(default_factory=list)


def copy_graph(output: Node, labels: Labels, seed: Any = None) -> list[Step]:
    """The steps behind `output`, each after its inputs."""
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


def reachable(steps: list[Step]) -> list[Step]:
    """The steps that the last one still depends on, with their uses counted afresh."""
    for step in steps:
        step.uses = 0
    output, kept = steps[-1], []
    for step in reversed(steps):
        if step.uses or step is output:
            kept.append(step)
            for source in step.inputs:
                source.uses += 1
    return kept[::-1]


class _Arrays:
    """Constant arrays are recorded as copies, so only their contents tell which are the same."""

    def __init__(self, labels: Labels, steps: list[Step]) -> None:
        self.named = [Step(array, label=name) for name, array in labels.arrays]
        self.recent: deque[Step] = deque(maxlen=4)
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
        # NumPy has worked out the −y and the 1 − y of a cross-entropy before the graph saw y.
        if array.dtype.kind in "fi" and array.size:
            for step in known:
                if _equal(1 - array, step.value):
                    return self._derived(array, ops.subtract, Step(1), step)
                if _equal(-array, step.value):
                    return self._derived(array, ops.negative, step)
            if array.min() == -1 and np.all((array == 0) | (array == -1)):
                self.recent.append(step := Step(0 - array))
                return self._derived(array, ops.negative, step)
        return None

    def _derived(self, array: Any, op: ops.Op, *inputs: Step) -> Step:
        values = [self._listed(source).value for source in inputs]
        return self._listed(Step(array, op, list(inputs), values, {}))

    def _listed(self, step: Step) -> Step:
        if step not in self.listed:
            self.listed.add(step)
            self.steps.append(step)
        return step


def _equal(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    return bool(a.size and a.flat[-1] == b.flat[-1] and np.array_equal(a, b))


def labels_from(namespace: Mapping[Any, Any] | None) -> Labels:
    """Names from a namespace such as `locals()`. A variable beats an entry of a list or dict."""
    labels = Labels()
    level = [(str(key), item) for key, item in (namespace or {}).items() if str(key)[:1] != "_"]
    labels.arrays = [(name, x) for name, x in level if type(x) is np.ndarray and x.dtype != object]
    constants = [
        (name, x.node) for name, x in level if isinstance(x, Tensor) and not x.requires_grad
    ]
    labels.arrays += [(node.label or name, node.value) for name, node in constants]
    seen: set[int] = set()
    for _ in range(4):
        deeper: list[tuple[str, Any]] = []
        for name, item in level:
            if isinstance(item, ops.Operand):
                labels.nodes.setdefault(item.node, name)
            elif id(item) not in seen:
                seen.add(id(item))
                deeper += _entries(name, item)
        level = deeper
    return labels


def _entries(name: str, item: Any) -> list[tuple[str, Any]]:
    if isinstance(item, list | tuple):
        pairs: Any = enumerate(item)
    elif isinstance(item, dict):
        pairs = item.items()
    elif isinstance(item, np.ndarray) and item.dtype == object:
        pairs = ((",".join(map(str, place)), x) for place, x in np.ndenumerate(item))
    elif hasattr(type(item), "named_parameters"):
        return [(f"{name}.{key}", x) for key, x in dict(item.named_parameters()).items()]
    else:
        return []
    holders = ops.Operand | list | tuple | dict
    return [(f"{name}[{key}]", x) for key, x in pairs if isinstance(x, holders)]
