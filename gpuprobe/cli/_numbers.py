"""Reads a column of numbers, with either decimal mark."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from ._cells import tidy

_EMPTY = {"", "nan", "n/a", "na", "#n/a", "null", "none", "-"}
_FRACTION = re.compile(r"\s*\d+([.,])\d+(?:[eE].*)?\s*")


class NotANumber(Exception):
    def __init__(self, cell: str) -> None:
        self.cell = cell


def decimal_mark(times: Iterable[str]) -> str | None:
    """The times tell, since they have fractions."""
    return next((found[1] for found in map(_FRACTION.fullmatch, times) if found), None)


class NumberFormat:
    def __init__(self, mark: str) -> None:
        group = rf"[{',' if mark == '.' else '.'}'\u2019\s]"
        self._group = re.compile(group)
        self._number = re.compile(
            rf"-?(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d\d?)?"
        )
        self._plain_column = re.compile(rf"(?:[0-9]{{1,30}}(?:[{mark}][0-9]*)?;)*")

    def read(self, cells: Sequence[str], may_be_empty: bool) -> list[float]:
        """Raises NotANumber for the first cell that is none."""
        distinct = dict.fromkeys(cells)  # Most readings repeat.
        column = ";".join(distinct) + ";"
        if column.count(";") == len(distinct) and self._plain_column.fullmatch(column):
            numbers = [*map(float, column[:-1].replace(",", ".").split(";"))]
        else:
            numbers = [self._read_one(cell, may_be_empty) for cell in distinct]
        if len(numbers) == len(cells):
            return numbers
        return [*map(dict(zip(distinct, numbers, strict=True)).__getitem__, cells)]

    def _read_one(self, cell: str, may_be_empty: bool) -> float:
        text = tidy(cell)
        if self._number.fullmatch(text):
            number = float(self._group.sub("", text).replace(",", "."))
            if math.isfinite(number):
                return number
        elif may_be_empty and text.lower() in _EMPTY:
            return math.nan
        raise NotANumber(cell)
