"""A private copy of the graph, with its gradients, that a picture is free to rearrange."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_bp import ops
from tinygrad_bp.graph import NEEDS_GRAD, Group, Node, gradients, topological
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
        return reaches and (self.op is ops.add or self.op.has_rule(index))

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
    arrays = _Arrays(labels)
    steps: list[Step] = []
    for node in topological([output]):
        step = made[node] = Step(node.value, node=node, gradient=gradient_of.get(node))
        step.label = node.label or labels.nodes.get(node)
        if (op := node.op) is not None:
            step.op, step.value, step.params, step.group = op, node.out, node.params, node.group
            step.values, step.inputs = node.values, []
            for source, value in zip(node.inputs, step.values, strict=True):
                if source is not None:
                    found = made[source]
                    if found.op is None:
                        found.value = value  # a weight may have been updated since
                elif type(value) is np.ndarray and value.ndim:
                    found = arrays.step_for(value, steps)
                else:
                    steps.append(found := Step(value))
                step.inputs.append(found)
            if op.as_written is not None:
                del step.inputs[-1]  # the shortcut to the logits, which the author never wrote
        steps.append(step)
    return reachable(steps)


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
    """Plain arrays are recorded as copies, so only their contents tell which are the same."""

    def __init__(self, labels: Labels) -> None:
        self.named = labels.arrays
        self.by_copy: dict[int, Step] = {}
        self.by_name: dict[str, Step] = {}

    def step_for(self, array: np.ndarray[Any, Any], steps: list[Step]) -> Step:
        if id(array) not in self.by_copy:
            same = (name for name, other in self.named if np.array_equal(array, other))
            label = next(same, None)
            step = self.by_name.get(label or "")
            if step is None:
                steps.append(step := Step(array, label=label))
            if label:
                self.by_name[label] = step
            self.by_copy[id(array)] = step
        return self.by_copy[id(array)]


def labels_from(namespace: Mapping[Any, Any] | None) -> Labels:
    """Names from a namespace such as `locals()`. A variable beats an entry of a list or dict."""
    labels = Labels()
    level = [(str(key), item) for key, item in (namespace or {}).items() if str(key)[:1] != "_"]
    labels.arrays = [(name, x) for name, x in level if type(x) is np.ndarray and x.dtype != object]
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
