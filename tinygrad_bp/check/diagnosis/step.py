"""One step of a derivation: from the gradients that its author had, back to one node."""

from collections import ChainMap
from functools import cached_property
from typing import Any

import numpy as np

from tinygrad_bp.check.flow import Edge, Flow, Gradients, Rules
from tinygrad_bp.graph import Node


class Budget:
    """The work that searches may still do, in rule calls on small arrays. It is no clock, so the
    same graph always gives the same report.
    """

    def __init__(self, left: float, shared: "Budget | None" = None) -> None:
        self.left, self.shared = left, shared

    def spend(self, work: float) -> None:
        self.left -= work
        if self.shared is not None:
            self.shared.spend(work)

    def __bool__(self) -> bool:
        return self.left > 0 and (self.shared is None or bool(self.shared))


def work_on(x: Any) -> float:
    return 1 + np.size(x) / 4000


class Step:
    """The way to `node` from the nearest nodes in `given`, where `known` is what arrives."""

    def __init__(
        self, flow: Flow, node: Node, given: Gradients, known: Gradients, budget: Budget
    ) -> None:
        self.flow, self.node, self.given, self.budget = flow, node, given, budget
        self.known: Gradients = ChainMap(known, flow.true)  # type: ignore[arg-type]
        self.expected = np.asarray(self.known.get(node, np.zeros_like(node.value)))[()]

    @cached_property
    def nodes(self) -> list[Node]:
        nodes = self.flow.between(self.node, self.given) if self.budget else []
        self.budget.spend(len(nodes))
        return nodes

    @cached_property
    def edges(self) -> list[Edge]:
        """Nearest to the node first, as that is where a mistake is most likely to be new."""
        return [edge for node in reversed(self.nodes) for edge in self.flow.uses.get(node, ())]

    @cached_property
    def forks(self) -> list[Edge]:
        """The edges that carry one of several paths."""
        return [edge for edge in self.edges if len(self.flow.uses[edge.source]) > 1]

    @cached_property
    def _sent(self) -> Gradients:
        """What the step's consumers send, hand values first."""
        ends = {edge.consumer for edge in self.edges}
        own = {node: self.given[node] for node in ends if node in self.given}
        return {node: self.known[node] for node in ends} | own

    @cached_property
    def _work(self) -> float:
        return sum(work_on(edge.out) + work_on(edge.source.value) for edge in self.edges) / 2

    def redo(self, rules: Rules) -> Any:
        """The node's gradient if some edges follow other rules, or None if shapes forbid it."""
        found = self.flow.arrivals({}, rules, self.nodes, self._sent)
        self.budget.spend(self._work * (0.1 + len(found) / len(self.nodes)))
        return found[self.node]

    def without(self, edge: Edge) -> Any:
        return self.redo({edge: lambda g: 0.0 * edge(g)})
