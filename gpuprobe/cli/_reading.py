"""Reads a recording, as written or as a spreadsheet has saved it again."""

from __future__ import annotations

import codecs
import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..errors import GpuProbeError
from ..visible import shorten
from ._recording import COLUMNS, IDENTITY, TIME
from ._text import plain

# By device, then by column: the values, with NaN for an empty cell.
Series = dict[str, dict[str, list[float]]]

_EMPTY = {"", "nan", "n/a", "na", "#n/a", "null", "none", "-"}
_Row = tuple[int, dict[str, str]]


class Unreadable(GpuProbeError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"Cannot read {path}: {problem}")


def read_recording(path: Path) -> Series:
    rows = list(_rows(path, _decode(path)))
    if not rows:
        raise Unreadable(path, "it has no samples.")
    numeric = [name for name in (TIME, *COLUMNS.values()) if name in rows[0][1]]
    mark = _decimal_mark(rows)
    samples = [
        (row, {name: _number(path, line, row, name, mark) for name in numeric})
        for line, row in rows
    ]
    labels: dict[str, str] = {}
    series: Series = defaultdict(lambda: defaultdict(list))
    for row, values in sorted(samples, key=lambda sample: sample[1][TIME]):
        place = _place(row)
        if place not in labels:
            labels[place] = plain(f"{place} {row.get('name', '').removeprefix('NVIDIA ')}".strip())
        for name, value in values.items():
            series[labels[place]][name].append(value)
    return series


def _decode(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise Unreadable(path, f"{error.strerror}.") from None
    if raw.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise Unreadable(path, "it is a spreadsheet's own format. Save it as CSV.")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", "replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def _rows(path: Path, text: str) -> Iterator[_Row]:
    # The header may follow a title, and whatever stands beside time_s is the delimiter.
    header = re.search(rf"(?i)([,;\t|])[ \"]*\b{TIME}\b|\b{TIME}[ \"]*([,;\t|])", text)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=header[1] or header[2] if header else ",",
        skipinitialspace=True,
    )
    names: list[str] = []
    try:
        table = [(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise Unreadable(path, f"line {reader.line_num}: {error}.") from None
    for line, cells in table:
        lowered = [cell.lower() for cell in cells]
        if TIME in lowered:
            if names:
                raise Unreadable(
                    path, f"line {line} starts a second recording. Give each its own file."
                )
            names = _check_header(path, lowered)
        elif names and any(cells):
            is_short = len(cells) < len(names)
            if is_short and line == table[-1][0] and not text.endswith(("\n", "\r")):
                return  # The recorder was killed in the middle of a line.
            if any(cells[len(names) :]):
                raise Unreadable(
                    path,
                    f"line {line} has more cells than the header. Is a decimal comma unquoted?",
                )
            yield line, dict(zip(names, cells + [""] * len(names), strict=False))
    if not names:
        raise Unreadable(path, f"no line has the column {TIME}. Is it from `gpuprobe record`?")


def _check_header(path: Path, names: list[str]) -> list[str]:
    for group in (IDENTITY[:3], COLUMNS.values()):
        if set(names).isdisjoint(group):
            raise Unreadable(path, f"it needs one of the columns {', '.join([*group][:6])}.")
    if twice := [name for name in (TIME, *IDENTITY, *COLUMNS.values()) if names.count(name) > 1]:
        raise Unreadable(path, f"it has the column {twice[0]} twice. Delete one.")
    return names


def _decimal_mark(rows: list[_Row]) -> str:
    """The times tell, since they start at 0 and have fractions."""
    marks = (re.fullmatch(r"\d{1,3}([.,])\d+(?:[eE].*)?", row[TIME]) for _, row in rows)
    return next((mark[1] for mark in marks if mark), ".")


def _number(path: Path, line: int, row: dict[str, str], column: str, mark: str) -> float:
    text = row[column]
    if text.lower() in _EMPTY and column != TIME:
        return math.nan
    group = rf"[{',' if mark == '.' else '.'}'\u2019\s]"
    if re.fullmatch(
        rf"-?(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d\d?)?", text
    ):
        return float(re.sub(group, "", text).replace(",", "."))
    raise Unreadable(
        path,
        f"line {line} has {shorten(text)} under {column}, where a number such as 1{mark}5 belongs. "
        "Correct the cell, or delete the line.",
    )


def _place(row: dict[str, str]) -> str:
    ordinal, index = (re.sub(r"[.,]0*$", "", row.get(column, "")) for column in IDENTITY[:2])
    return f"cuda:{ordinal}" if ordinal else row.get("uuid") or f"NVML GPU {index}"
