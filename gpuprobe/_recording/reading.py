"""Reads the CSV of `gpuprobe record`, and hands one of nvidia-smi's to its own reader."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from .._columns import COLUMNS, IDENTITY, TIME, UNIX_TIME
from .numbers import decimal_mark, read_numbers
from .series import Chosen, Series, Traces
from .smi_log import LogReader
from .smi_log_columns import log_delimiter
from .table import Rows, Table, Unreadable, Warn, log_warning, tidy

_KNOWN = (TIME, *IDENTITY, *COLUMNS.values())
# Whatever stands beside time_s is the delimiter.
_HEADER = re.compile(rf'(?i)^[ "]*{TIME}[ "]*([,;\t|])|([,;\t|])[ "]*{TIME}[ "]*(?:\2|$)')


def read_recording(
    path: Path,
    after_header: Callable[[], None] = lambda: None,
    devices: Chosen = None,
    warn: Warn = log_warning,
) -> Series:
    """`after_header` is for other checks that should not wait for a long file."""
    try:
        with path.open("rb") as file:
            table = Table(path, file, _delimiter, warn)
            reader = _RecordingReader(table) if _HEADER.search(table.header) else LogReader(table)
            after_header()
            return reader.read(devices)
    except OSError as error:
        raise Unreadable(path, f"{error.strerror}.") from None


def _delimiter(line: str) -> str | None:
    found = _HEADER.search(line)
    return found[1] or found[2] if found else log_delimiter(line)


class _RecordingReader:
    def __init__(self, table: Table) -> None:
        self._table, self._path = table, table.path
        self._names = [heading.lower() for heading in table.headings]
        for group in ([TIME], IDENTITY[:3], COLUMNS.values()):
            if set(self._names).isdisjoint(group):
                some = ", ".join([*group][:6])
                raise Unreadable(self._path, f"it needs one of the columns {some}.")
        if twice := [name for name in _KNOWN if self._names.count(name) > 1]:
            raise Unreadable(self._path, f"it has the column {twice[0]} twice. Delete one.")

    def read(self, devices: Chosen) -> Series:
        columns = [name for name in (TIME, *COLUMNS.values()) if name in self._names]
        traces, mark = Traces(self._path, "cuda:"), ""
        for rows in self._blocks():
            cells = (cell for name in columns for cell in rows[name].unique())
            mark = mark or decimal_mark(cells)
            samples = read_numbers(self._table, rows[columns], mark, never_empty=TIME)
            identities = rows.reindex(columns=IDENTITY, fill_value="")
            for identity, own in identities.groupby([*IDENTITY], sort=False).indices.items():
                ordinal, index, uuid, name = map(tidy, identity)
                traces.add(_place(ordinal, index, uuid), uuid, name, samples[own], rows.index[own])
        return traces.series(columns, devices)

    def _blocks(self) -> Iterator[Rows]:
        """Those of the columns that gpuprobe knows, in the rows that are samples."""
        table, names = self._table, self._names
        places = {names.index(name): name for name in (*_KNOWN, UNIX_TIME) if name in names}
        last = names[-1] if names[-1] in _KNOWN else None
        is_as_recorded = table.first_bytes.startswith(f"{table.header}\n0.0000,".encode())
        for text in table.texts():
            rows, is_ended = table.rows(text, places), text.endswith("\n")
            if not is_ended and not table.keeps_unended(text, rows, last, is_as_recorded):
                rows = rows[:-1]
            if len(samples := self._samples(rows, table.line + is_ended)):
                yield samples

    def _samples(self, rows: Rows, unended: int) -> Rows:
        """The line `unended`, if it is among them, has been judged already."""
        untimed = rows[[not cell[:1].isdigit() for cell in rows[TIME].to_numpy()]]
        for line, *cells in untimed.itertuples():
            if TIME in (tidy(cell).lstrip("\ufeff").lower() for cell in cells):
                problem = "starts a second recording. Give each its own file."
                raise Unreadable(self._path, f"line {line} {problem}")
        self._table.refuse_extra_cells(rows)
        rows = rows.drop(
            [line for line, *cells in untimed.itertuples() if not tidy("".join(cells))]
        )
        # A recorder never leaves this cell empty, and it follows the usual readings.
        if UNIX_TIME not in rows or (is_empty := rows[UNIX_TIME].to_numpy() == "").all():
            return rows
        cut = rows.index[is_empty & (rows.index != unended)]
        for line in cut:
            self._table.warn(f"line {line} of {self._path} is cut short, and is left out.")
        return rows.drop(cut)


def _place(ordinal: str, index: str, uuid: str) -> str:
    ordinal, index = (re.sub(r"[.,]0*$", "", number) for number in (ordinal, index))
    return f"cuda:{ordinal}" if ordinal else uuid or f"NVML GPU {index}"
