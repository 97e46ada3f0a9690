"""Splits a recording into cells, a batch at a time, however a spreadsheet has saved it."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path

from ..errors import GpuProbeError
from ..visible import shorten
from ._recording import COLUMNS, IDENTITY, TIME, UNIX_TIME
from ._streams import say

# In characters. They let a wrong file be refused at once, whatever its size.
_LONGEST_LINE = _LONGEST_TITLE = 1_000_000
_BATCH_ROWS = 4096
_KNOWN = (TIME, *IDENTITY, *COLUMNS.values())
_IS_IT_OURS = "Is it from `gpuprobe record`?"
_OR_CP1252 = "gpuprobe.cp1252"


class Unreadable(GpuProbeError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"Cannot read {path}: {problem}")


@dataclass
class Batch:
    lines: Sequence[int]
    columns: dict[str, Sequence[str]]  # The cells may have spaces around them.


def tidy(cell: str) -> str:
    return " ".join(cell.split())


class Table:
    """Making one checks the header, and reads little more."""

    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self._path = path
        self._has_line_end = True
        lines = self._checked_lines(self._decode(file))
        start, size = [], 0
        while size < _LONGEST_TITLE and (line := next(lines, "")):
            start.append(line)
            size += len(line)
        # The header may follow a title, and whatever stands beside time_s is the delimiter.
        text = "".join(start)
        found = re.search(rf"(?i)([,;\t|])[ \"]*\b{TIME}\b|\b{TIME}[ \"]*([,;\t|])", text)
        self._is_as_recorded = bool(re.match(rf"{TIME},[\w,]+\n0\.0000,", text))
        self._reader = csv.reader(
            self._noting_line_ends(itertools.chain(start, lines)),
            delimiter=found[1] or found[2] if found else ",",
            skipinitialspace=True,
        )
        self._rows = self._split_rows()
        self._names = self._read_header(len(start))

    def batches(self) -> Iterator[Batch]:
        known = [name for name in _KNOWN if name in self._names]
        pick = itemgetter(*map(self._names.index, known))
        samples = ((self._reader.line_num, *pick(cells)) for cells in self._samples())
        while rows := list(itertools.islice(samples, _BATCH_ROWS)):
            lines, *columns = zip(*rows, strict=True)
            yield Batch(lines, dict(zip(known, columns, strict=True)))

    def _decode(self, file: io.BufferedReader) -> io.TextIOWrapper:
        start = file.peek(4)
        if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise Unreadable(self._path, "it is a spreadsheet's own format. Save it as CSV.")
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return io.TextIOWrapper(file, "utf-16", "replace", newline="")
        codecs.register_error(_OR_CP1252, _as_cp1252)
        return io.TextIOWrapper(file, "utf-8-sig", _OR_CP1252, newline="")

    def _checked_lines(self, text: io.TextIOWrapper) -> Iterator[str]:
        with text:
            for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE + 1), ""), 1):
                if len(line) > _LONGEST_LINE:
                    problem = f"line {number} is longer than {_LONGEST_LINE} characters."
                    raise Unreadable(self._path, f"{problem} {_IS_IT_OURS}")
                yield line

    def _noting_line_ends(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self._has_line_end = line[-1] in "\r\n"
            yield line

    def _split_rows(self) -> Iterator[list[str]]:
        try:
            yield from self._reader
        except csv.Error as error:
            raise Unreadable(self._path, f"line {self._reader.line_num}: {error}.") from None

    def _read_header(self, last_line: int) -> list[str]:
        for cells in self._rows:
            names = [tidy(cell).lower() for cell in cells]
            if TIME in names:
                return self._check_header(names)
            if self._reader.line_num >= last_line:
                break
        raise Unreadable(self._path, f"no line has the column {TIME}. {_IS_IT_OURS}")

    def _check_header(self, names: list[str]) -> list[str]:
        for group in (IDENTITY[:3], COLUMNS.values()):
            if set(names).isdisjoint(group):
                some = ", ".join([*group][:6])
                raise Unreadable(self._path, f"it needs one of the columns {some}.")
        if twice := [name for name in _KNOWN if names.count(name) > 1]:
            raise Unreadable(self._path, f"it has the column {twice[0]} twice. Delete one.")
        return names

    def _samples(self) -> Iterator[list[str]]:
        width, time = len(self._names), self._names.index(TIME)
        above = [""] * width
        for cells in self._rows:
            if not (len(cells) == width and cells[time][:1].isdigit() and self._has_line_end):
                cells = [*map(tidy, cells)]
                if not self._is_sample(cells, above):
                    continue
                cells += [""] * (width - len(cells))
            yield (above := cells)

    def _is_sample(self, cells: list[str], above: list[str]) -> bool:
        line = f"line {self._reader.line_num}"
        if TIME in map(str.lower, cells):
            problem = "starts a second recording. Give each its own file."
            raise Unreadable(self._path, f"{line} {problem}")
        if any(cells[len(self._names) :]):
            problem = "has more cells than the header. Is a decimal comma unquoted?"
            raise Unreadable(self._path, f"{line} {problem}")
        # A spreadsheet may drop a row's last cells if they are empty, and this one never is.
        is_cut = UNIX_TIME in self._names[len(cells) :] and any(cells)
        if is_cut and self._has_line_end and above[self._names.index(UNIX_TIME)]:
            say(f"{line} of {self._path} is cut short, and is left out.")
            return False
        return any(cells) and (self._has_line_end or self._keeps_unended(cells, above))

    def _keeps_unended(self, cells: list[str], above: list[str]) -> bool:
        """The recorder ends every line, but some spreadsheets do not end the last."""
        last, line = len(self._names) - 1, f"line {self._reader.line_num} of {self._path}"
        if len(cells) > last + 1 or (len(cells) > last and self._names[last] not in _KNOWN):
            return True  # Whatever is missing is nothing that we read.
        if len(cells) <= last or self._is_as_recorded or len(cells[last]) < len(tidy(above[last])):
            say(f"{line} looks cut short, and is left out. If it is whole, add a line break.")
            return False
        say(
            f"{line} has no line break. Check that its last cell, {shorten(cells[last])}, is whole."
        )
        return True


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end
