"""`draw`, and the `Drawing` that it returns."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import graphviz
import numpy as np

from tinygrad_bp.check.report import Report
from tinygrad_bp.draw.copying import copy_graph
from tinygrad_bp.draw.diagram import make_diagram
from tinygrad_bp.draw.graph_view import GraphView
from tinygrad_bp.draw.labels import labels_from
from tinygrad_bp.draw.layers import layers_of
from tinygrad_bp.draw.network_tour import network_tour
from tinygrad_bp.draw.network_view import NetworkView
from tinygrad_bp.draw.neurons import assign_roles, find_network
from tinygrad_bp.draw.page import Tour, page
from tinygrad_bp.draw.render import render, svg_text
from tinygrad_bp.draw.steps import Step
from tinygrad_bp.errors import TraceError, UnsupportedError
from tinygrad_bp.graph import Node, Variable
from tinygrad_bp.graph.collector import collector_paused

SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".html")


class Drawing:
    """A picture of a graph. Changes to `.dot` show in `.svg` and in saved files."""

    def __init__(self, dot: graphviz.Digraph, tour: Tour) -> None:
        self.dot = dot
        self._tour = tour
        self._rendered = ("", "")

    @property
    def svg(self) -> str:
        source = self.dot.source
        if self._rendered[0] != source:
            self._rendered = source, svg_text(self.dot)
        return self._rendered[1]

    @property
    def html(self) -> str:
        """The interactive page."""
        return page(self.svg, self._tour)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the format that the suffix names: .svg, .png, .pdf, .dot or .html."""
        suffix = Path(path).suffix.lower()
        if suffix not in SUFFIXES:
            raise ValueError(
                f"cannot tell a format from {str(path)!r}: end it in {', '.join(SUFFIXES)}"
            )
        if suffix in (".png", ".pdf"):
            content = render(self.dot, suffix[1:])
        else:
            content = (self.dot.source if suffix == ".dot" else getattr(self, suffix[1:])).encode()
        Path(path).write_bytes(content)

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        """Notebooks show an SVG output at full size; as part of the page it shrinks to the cell."""
        return f"<div>{self.svg}</div>"

    def __repr__(self) -> str:
        return '<Drawing: look at it with .save("graph.svg") or .save("graph.html")>'


def draw(
    output: Any,
    *,
    wrt: Any = None,
    view: str = "graph",
    expand: bool | str | Collection[str] = False,
    labels: Mapping[str, Any] | None = None,
    report: Report | None = None,
) -> Drawing:
    """A picture of the gradients of `output`. It needs no `backward()` and changes no `.grad`.

    `wrt`, a node or its label, highlights the paths from there to the output.
    `view="network"` draws neurons in layers.
    `expand=True` opens all calls down to primitives; names, such as "Linear", open only those.
    `labels=locals()` names nodes after their variables.
    `report` marks the claims of a check that do not hold.
    """
    _check_arguments(output, wrt, view, labels, report)
    if isinstance(expand, Collection):
        expand = {expand} if isinstance(expand, str) else set(expand)
    else:
        expand = bool(expand)
    with collector_paused(), np.errstate(all="ignore"):
        steps = copy_graph(output.node, labels_from(labels))
        if view == "network":
            return _draw_network(steps, wrt, report)
        assign_roles(steps)
        picture = GraphView(make_diagram(steps, wrt, expand, report))
        return Drawing(picture.dot(), picture.tour())


def _draw_network(steps: list[Step], wrt: Any, report: Report | None) -> Drawing:
    network = find_network(steps)
    layers = layers_of(network)
    sources = {step: step.inputs for step in steps}  # before the diagram rearranges them
    diagram = make_diagram(steps, wrt, False, report)
    lit = {diagram.start.step} if diagram.start else set()
    for step in steps if lit else ():
        if not lit.isdisjoint(sources[step]):
            lit.add(step)
    picture = NetworkView(layers, network.calls, diagram, lit)
    return Drawing(picture.dot(), network_tour(picture))


def _check_arguments(output: Any, wrt: Any, view: str, labels: Any, report: Any) -> None:
    if not isinstance(output, Variable):
        raise UnsupportedError(
            f"draw needs one Value or Tensor, such as a loss, and got {type(output).__name__}. "
            "Compute it from Values or Tensors; join several with sum(...) or np.stack(...)."
        )
    if output.traced:
        raise TraceError("draw needs actual numbers; call it outside jit and vmap")
    if view not in ("graph", "network"):
        raise ValueError(f'view is "graph" or "network", not {view!r}')
    for name, given, kinds, wanted in (
        ("wrt", wrt, Variable | Node | str, "one Value or Tensor, or its label"),
        ("labels", labels, Mapping, "a dict of names and nodes, such as locals()"),
        ("report", report, Report, "the Report of a check"),
    ):
        if given is not None and not isinstance(given, kinds):
            raise UnsupportedError(f"{name} must be {wanted}, not {type(given).__name__}")
