"""Graphviz's layered layout, changed in one way: a label sits on its edge, and not beside it.

Among many edges, a label at the side could belong to either neighbour. So a copy of the graph is
laid out in which each label is a node halfway along its edge, and the two halves are joined again.
"""

import math
from typing import Any

import pygraphviz

ARROW = 7  # points


def laid_out(source: str) -> Any:
    """The graph with a place for everything, for Graphviz's `nop2` to draw."""
    graph = pygraphviz.AGraph(string=source)
    if graph.graph_attr.get("layout"):  # it has its places, or the user chose another engine
        return graph
    copy = pygraphviz.AGraph(string=source)
    sides = ("w", "e") if graph.graph_attr.get("rankdir") == "LR" else ("n", "s")
    frames = [(frame, set(frame.nodes())) for frame in _frames(copy)]
    pieces = [
        _split(copy, edge, f"label {number}", sides, frames)
        for number, edge in enumerate(_edges(copy))
    ]
    copy.layout("dot")

    for node in graph.nodes():
        node.attr["pos"] = copy.get_node(node).attr["pos"]
    for frame, placed in zip([graph, *_frames(graph)], [copy, *_frames(copy)], strict=True):
        frame.graph_attr.update({key: placed.graph_attr.get(key) or "" for key in ("bb", "lp")})
    for edge, (first, label, second) in zip(_edges(graph), pieces, strict=True):
        if label is None:
            edge.attr.update(pos=first.attr["pos"], lp=first.attr.get("lp") or "")
        elif first is None:
            edge.attr.update(pos=_loop(copy.get_node(edge[0]), label, sides), lp=label.attr["pos"])
        else:
            edge.attr.update(
                pos=_joined(first.attr["pos"], second.attr["pos"]), lp=label.attr["pos"]
            )
    return graph


def _edges(graph: Any) -> list[Any]:
    # Only the iterator's own edges tell parallel edges without keys apart.
    return list(graph.edges_iter())


def _frames(graph: Any) -> list[Any]:
    """All subgraphs, outer ones first."""
    found = [graph]
    for frame in found:
        found += sorted(frame.subgraphs(), key=lambda inner: inner.name or "")
    return found[1:]


def _split(graph: Any, edge: Any, name: str, sides: tuple[str, str], frames: list[Any]) -> Any:
    tail, head = edge
    label = edge.attr.get("label") or ""
    if not label.startswith("<table"):
        edge.attr["minlen"] = "2"  # as long as the edges that have a label between their ends
        return edge, None, None
    around = [frame for frame, nodes in frames if tail in nodes and head in nodes]
    (around[-1] if around else graph).add_node(name, label=f"<{label}>")
    look = {key: edge.attr.get(key) or "" for key in ("penwidth", "arrowsize", "weight")}
    back = edge.attr.get("dir") == "back"
    pygraphviz.graphviz.agdeledge(graph.handle, edge.handle)
    if tail == head:  # beside its box; Graphviz's own loops push the next layer far away
        graph.get_node(name).attr["label"] = (
            f'<<table border="0"><tr><td cellpadding="8">{label}</td></tr></table>>'
        )
        graph.add_edge(name, head, minlen="0", weight="50")
        return None, graph.get_node(name), None
    graph.add_edge(tail, name, headport=sides[0], dir="back" if back else "none", **look)
    graph.add_edge(name, head, tailport=sides[1], dir="none" if back else "forward", **look)
    return graph.get_edge(tail, name), graph.get_node(name), graph.get_edge(name, head)


def _loop(box: Any, label: Any, sides: tuple[str, str]) -> str:
    """A spline that leaves a box at its front, passes through the label and enters at its back."""
    order = slice(None, None, 1 if sides[0] == "w" else -1)  # to (along the flow, across it)

    def measure(node: Any) -> tuple[list[float], list[float]]:
        centre = [float(x) for x in node.attr["pos"].split(",")]
        return centre[order], [36 * float(node.attr[key]) for key in ("width", "height")][order]

    ((x, y), (half, across)), ((_, top), (label_half, _)) = measure(box), measure(label)
    y += math.copysign(max(across - 16, 0), top - y)
    half, wide = (length * (order.step or 1) for length in (half, max(half, label_half - 8) + 26))
    tip = half + math.copysign(ARROW, half)
    points = [(-half, y), (half, y), (wide, y), (wide, top), (half / 2, top), (0, top), (0, top)]
    points += [(-half / 2, top), (-wide, top), (-wide, y), (-tip, y)]
    return "e," + " ".join("{:.1f},{:.1f}".format(*(x + dx, y)[order]) for dx, y in points)


def _joined(first: str, second: str) -> str:
    """One spline from two, in Graphviz's notation: the arrows' tips, then the control points."""
    before, after = first.split(), second.split()
    tips = [word for word in before + after if word[0] in "se"]
    before, after = ([word for word in half if word not in tips] for half in (before, after))
    return " ".join([*tips, *before, before[-1], after[0], *after])
