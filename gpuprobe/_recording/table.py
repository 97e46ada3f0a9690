"""A CSV file of any size, a block of rows at a time, however a spreadsheet has saved it."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .._decoding import encoding_of
from .._optional import require
from ..errors import GpuProbeError
from ..visible import shorten

# In characters. They let a wrong file be refused at once, whatever its size.
_LONGEST_LINE = _LONGEST_TITLE = 1_000_000
_BLOCK = 8_000_000
_IS_IT_OURS = "Is it from `gpuprobe record`, or from `nvidia-smi --query-gpu`?"
EXTRA = "a cell beyond the header"

Rows = Any  # A DataFrame of text, indexed by line number.
Warn = Callable[[str], None]  # It is told of whatever is left out or in doubt.

log_warning = logging.getLogger("gpuprobe").warning


class Unreadable(GpuProbeError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"Cannot read {path}: {problem}")


def tidy(cell: str) -> str:
    return " ".join(cell.split())


class Table:
    """Making one finds the header, and reads little more."""

    def __init__(
        self,
        path: Path,
        file: io.BufferedReader,
        delimiter_of: Callable[[str], str | None],
        warn: Warn,
    ) -> None:
        """`delimiter_of` a line is None unless it is the header. A title may stand above that."""
        self.path, self.warn, self.pandas = path, warn, require("pandas", "Plotting")
        self.first_bytes = file.peek()
        if self.first_bytes.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise Unreadable(path, "it is a spreadsheet's own format. Save it as CSV.")
        self._text = io.TextIOWrapper(file, encoding_of(self.first_bytes), "replace")
        self.line, size = 0, 0  # The number of the last line that has been made a row.
        while size < _LONGEST_TITLE and (header := self._rest_of_line(self.line + 1)):
            self.line, size = self.line + 1, size + len(header)
            self.header = header.lstrip("\ufeff").rstrip("\n")
            if delimiter := delimiter_of(self.header):
                break
        else:
            raise Unreadable(
                path,
                f"no line has the column time_s, or nvidia-smi's fields. {_IS_IT_OURS} A log made "
                "with noheader needs its fields as a first line, such as index,memory.used.",
            )
        self.delimiter = delimiter
        self.headings = [*map(tidy, self._split(self.header).iloc[0])]

    def texts(self) -> Iterator[str]:
        """Whole lines, but for the file's last. Give each text to `rows`."""
        while text := self._text.read(_BLOCK):
            yield text + self._rest_of_line(self.line + text.count("\n") + 1)

    def rows(self, text: str, names: Mapping[int, str]) -> Rows:
        """The columns in those places, and EXTRA."""
        names = {**names, len(self.headings): EXTRA}
        above = self.delimiter * len(self.headings)  # The first row sets the number of columns.
        rows = self._split(f"{above}\n{text}", usecols=names).rename(columns=names)[1:]
        rows.index += self.line
        self.line += len(rows)
        return rows

    def refuse_extra_cells(self, rows: Rows) -> None:
        for line in rows.index[rows[EXTRA].to_numpy() != ""][:1]:
            problem = "has more cells than the header. Is a decimal comma unquoted?"
            raise Unreadable(self.path, f"line {line} {problem}")

    def keeps_unended(self, text: str, rows: Rows, last: str | None, is_as_written: bool) -> bool:
        """Programs end every line, but some spreadsheets do not end the last.

        `last` is the last column, or None if it does not matter whether its cell is whole.
        """
        line = f"line {self.line} of {self.path}"
        if not tidy("".join(rows.iloc[-1])):
            return True
        if self._split(text.rpartition("\n")[2]).shape[1] >= len(self.headings):
            if last is None:
                return True
            *above, cell = map(tidy, rows[last].iloc[-2:])
            if not is_as_written and len(cell) >= len("".join(above)):
                advice = f"Check that its last cell, {shorten(cell)}, is whole."
                self.warn(f"{line} has no line break. {advice}")
                return True
        self.warn(f"{line} looks cut short, and is left out. If it is whole, add a line break.")
        return False

    def _split(self, text: str, **options: object) -> Rows:
        try:
            return self.pandas.read_csv(
                io.StringIO(text),
                sep=self.delimiter,
                header=None,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                **options,
            )
        except self.pandas.errors.ParserError as error:
            problem = f"a quotation mark after line {self.line - 1} may be unclosed ({error})."
            raise Unreadable(self.path, problem) from None

    def _rest_of_line(self, number: int) -> str:
        if len(text := self._text.readline(_LONGEST_LINE + 1)) > _LONGEST_LINE:
            problem = f"line {number} is longer than {_LONGEST_LINE} characters."
            raise Unreadable(self.path, f"{problem} {_IS_IT_OURS}")
        return text
