"""Graphviz's HTML-like labels. All text goes in through `text`, which keeps it literal."""

import html
import textwrap
from collections.abc import Iterable
from typing import Any

from tinygrad_bp.check.wording import printable
from tinygrad_bp.draw import style

LONGEST_NAME = 60


def text(words: str, size: float = style.NORMAL, colour: str = style.INK, tag: str = "") -> str:
    """`tag` is "b" for bold or "i" for italic."""
    lines = [_escaped(line) or " " for line in words.split("\n")]
    body = "<br/>".join(lines)
    body = f"<{tag}>{body}</{tag}>" if tag else body
    return f'<font point-size="{size}" color="{colour}">{body}</font>'


def _escaped(line: str) -> str:
    # Graphviz replaces \N and its like, even in these labels.
    return html.escape(printable(line), quote=False).replace("\\", "\\\\")


def clipped(words: str, most: int = LONGEST_NAME) -> str:
    return words if len(words) <= most else words[: most - 1] + "…"


def wrapped(words: str, width: int) -> str:
    """Lines of about equal length."""
    count = -(-len(words) // width)
    for limit in range(len(words) // max(count, 1), width + 1):
        lines = textwrap.wrap(words, max(limit, 1), break_long_words=False, break_on_hyphens=False)
        if len(lines) <= count:
            break
    return "\n".join(lines)


def cell(content: str = "", **attributes: Any) -> str:
    return f"<td{_attributes(attributes)}>{content}</td>"


def table(rows: Iterable[str], **attributes: Any) -> str:
    """Each row is its cells, joined."""
    attributes = {"border": 0, "cellspacing": 0, "cellpadding": 0, **attributes}
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table{_attributes(attributes)}>{body}</table>"


def patch(colour: str, width: int, height: int) -> str:
    """A cell that is only colour."""
    return cell(bgcolor=colour, width=width, height=height, fixedsize="true")


def part(name: str) -> dict[str, str]:
    """Attributes that make a cell an SVG group of its own, for the interactive page to hide."""
    return {"id": name, "href": "#"}


def _attributes(attributes: dict[str, Any]) -> str:
    return "".join(f' {key}="{value}"' for key, value in attributes.items() if value is not None)
