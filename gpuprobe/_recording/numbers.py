"""Reads columns of numbers, with either decimal mark."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..visible import shorten
from .table import Rows, Unreadable, tidy
from .thinning import Samples

_EMPTY = {"", "nan", "n/a", "na", "#n/a", "null", "none", "-"}
# Three digits after a mark may be a group, unless a lone 0 stands before it.
_FRACTION = re.compile(r"\b0([.,])\d|\d([.,])(?:\d\d?|\d{4,})(?!\d)")


class NotANumber(Exception):
    def __init__(self, cell: str) -> None:
        self.cell = cell


def decimal_mark(cells: Iterable[str]) -> str:
    """That of the first cell which can only be a fraction."""
    return next((found[1] or found[2] for found in map(_FRACTION.search, cells) if found), ".")


class NumberFormat:
    def __init__(self, mark: str) -> None:
        self.mark = mark
        group = rf"[{',' if mark == '.' else '.'}'\u2019\s]"
        self._group = re.compile(group)
        self._number = re.compile(
            rf"-?(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d\d?)?"
        )
        self._plain_column = re.compile(rf"(?:[0-9]{{1,30}}(?:[{mark}][0-9]*)?;)*")

    def read(self, cells: Sequence[str], may_be_empty: bool) -> list[float]:
        """Raises NotANumber for the first cell that is none."""
        column = ";".join(cells) + ";"
        if column.count(";") == len(cells) and self._plain_column.fullmatch(column):
            return [*map(float, column[:-1].replace(",", ".").split(";"))]
        return [self._read_one(cell, may_be_empty) for cell in cells]

    def can_read(self, cell: str) -> bool:
        return cell.lower() in _EMPTY or bool(self._number.fullmatch(cell))

    def _read_one(self, cell: str, may_be_empty: bool) -> float:
        text = tidy(cell)
        if self._number.fullmatch(text):
            number = float(self._group.sub("", text).replace(",", "."))
            if math.isfinite(number):
                return number
        elif may_be_empty and text.lower() in _EMPTY:
            return math.nan
        raise NotANumber(cell)


def read_numbers(path: Path, rows: Rows, form: NumberFormat, never_empty: str = "") -> Samples:
    """Of every column. The error names the first line with a cell that is no number."""
    numbers, wrong = np.empty(rows.shape), []
    for place, name in enumerate(rows):
        codes, cells = rows[name].factorize()  # Most readings repeat.
        try:
            numbers[:, place] = np.array(form.read([*cells], name != never_empty))[codes]
        except NotANumber as error:
            wrong.append((rows.index[rows[name] == error.cell][0], name, tidy(error.cell)))
    if wrong:
        line, name, text = min(wrong, key=lambda cell: cell[0])
        raise Unreadable(
            path,
            f"line {line} has {shorten(text)} under {name}, where a number such as "
            f"1{form.mark}5 belongs. Correct the cell, or delete the line.",
        )
    return numbers
