"""Showing a result: as lines of text, and in a notebook as HTML made from the same lines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from ._quantities import plain

Side = Literal["left", "right"]


class TableRow(str):
    """A printed line that keeps its cells. The first is its label, and the others go to `side`."""

    cells: Sequence[str]
    side: Side
    is_heading: bool


def table_row(
    text: str, cells: Sequence[str], side: Side = "right", *, is_heading: bool = False
) -> TableRow:
    row = TableRow(text)
    row.cells, row.side, row.is_heading = cells, side, is_heading
    return row


def table(rows: Sequence[Sequence[str]], side: Side = "right") -> list[TableRow]:
    """The first row has the headings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pad = str.rjust if side == "right" else str.ljust
    texts = ["  ".join(map(pad, row, widths)) for row in rows]
    return [
        table_row(text if side == "right" else text.rstrip(), row, side, is_heading=not number)
        for number, (text, row) in enumerate(zip(texts, rows, strict=True))
    ]


def as_html(lines: Iterable[str]) -> str:
    """Each run of rows becomes a table, and any other line a paragraph."""
    parts: list[str] = []
    for line in lines:
        if not isinstance(line, TableRow):
            parts.append(_element("div", line, "white-space:pre-wrap"))
            continue
        label, *others = line.cells
        tag = "th" if line.is_heading else "td"
        cells = _element("th", label.rstrip(), "text-align:left;white-space:pre") + "".join(
            _element(tag, cell, f"text-align:{line.side}") for cell in others
        )
        if line.is_heading:
            parts += [f"{_TABLE}<thead><tr>{cells}</tr></thead><tbody>", _TABLE_END]
        elif parts[-1:] == [_TABLE_END]:
            parts.insert(-1, f"<tr>{cells}</tr>")
        else:
            parts += [f"{_TABLE}<tbody><tr>{cells}</tr>", _TABLE_END]
    # Without these classes, Jupyter takes what stands between two dollar signs for TeX.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *parts, "</div>"])


_TABLE, _TABLE_END = '<table style="margin:0.4em 0;table-layout:auto">', "</tbody></table>"


def _element(tag: str, text: str, style: str) -> str:
    from html import escape  # Only a notebook needs it.

    return f'<{tag} style="{style}">{escape(plain(text))}</{tag}>'


class Printed:
    """A result whose `repr` is its `_lines`."""

    __slots__ = ()

    def _lines(self) -> Iterable[str]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        return as_html(self._lines())
