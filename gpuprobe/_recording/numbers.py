"""Reads columns of numbers, with either decimal mark."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from .._plotting.thinning import Samples
from ..visible import shorten
from .table import Rows, Table, Unreadable, tidy

_EMPTY = {"", "nan", "n/a", "na", "#n/a", "null", "none", "-"}
# Three digits after a mark may be a group, unless a lone 0 stands before it.
_FRACTION = re.compile(r"\b0([.,])\d|\d([.,])(?:\d\d?|\d{4,})(?!\d)")
# Not pandas' `thousands`, which drops the mark wherever it is: beside 1,5 it reads 605.5 as 6055.
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,'\u2019 ]\d{3})+(\.\d*)?")
_SWAP_MARKS = str.maketrans(".,", ",.")


def decimal_mark(cells: Iterable[str]) -> str:
    """That of the first cell which can only be a fraction."""
    return next((found[1] or found[2] for found in map(_FRACTION.search, cells) if found), ".")


def is_empty(cell: str) -> bool:
    return tidy(cell).lower() in _EMPTY


def to_numbers(table: Table, cells: Iterable[str], mark: str) -> Samples:
    """NaN for a cell that is no finite number."""
    texts = [_ungrouped(cell if mark == "." else cell.translate(_SWAP_MARKS)) for cell in cells]
    numbers = table.pandas.to_numeric(texts, errors="coerce").astype(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def read_numbers(table: Table, rows: Rows, mark: str, never_empty: str = "") -> Samples:
    """Of every column. The error names the first line with a cell that is no number."""
    numbers, wrong = np.empty(rows.shape), []
    for place, name in enumerate(rows):
        codes, cells = rows[name].factorize()  # Most readings repeat.
        values = to_numbers(table, cells.to_numpy(), mark)
        numbers[:, place] = values[codes]
        unread = [
            cell for cell in cells[np.isnan(values)] if name == never_empty or not is_empty(cell)
        ]
        wrong += [(rows.index[rows[name] == cell][0], name, tidy(cell)) for cell in unread[:1]]
    if wrong:
        line, name, text = min(wrong, key=lambda cell: cell[0])
        raise Unreadable(
            table.path,
            f"line {line} has {shorten(text)} under {name}, where a number such as "
            f"1{mark}5 belongs. Correct the cell, or delete the line.",
        )
    return numbers


def _ungrouped(cell: str) -> str:
    text = tidy(cell)
    return re.sub(r"[^-\d.]", "", text) if _GROUPED.fullmatch(text) else text
