"""Reads a log from `nvidia-smi --query-gpu=... --format=csv -l 1`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from .._columns import TIME
from .._plotting.thinning import Samples
from .._quantities import format_seconds
from ..visible import shorten
from .numbers import decimal_mark, is_empty, read_numbers, to_numbers
from .series import Chosen, Series, Traces
from .smi_log_columns import Column, column_of, field_of, is_of_processes, log_delimiter
from .smi_log_times import Clock, Rounds
from .table import Rows, Table, Unreadable, tidy

# By a field's source. A serial number can be absent, or shared by the GPUs of one board.
_UNIQUE = ("nvml_index", "uuid", "pci_bus_id")
_IDENTITY = (*_UNIQUE, "serial", "name", "hostname")
_TIMESTAMP = "time"


class LogReader:
    def __init__(self, table: Table) -> None:
        self._table, self._path = table, table.path
        self._places: dict[int, str] = {}  # What the columns that are read are called in the rows.
        self._readings: dict[str, Column] = {}  # By heading.
        for place, heading in enumerate(table.headings):
            field, column = field_of(heading), column_of(heading)
            if is_of_processes(heading):
                raise Unreadable(self._path, "it is a log of processes. Log with --query-gpu.")
            source = field.source if field else heading.lower()
            if source == "hostname" or (field and source in (_TIMESTAMP, *_IDENTITY)):
                # GPUs can share any one part of a bus id.
                is_part = field and field.names in ("pci.domain", "pci.bus", "pci.device")
                if not is_part and source not in self._places.values():
                    self._places[place] = source
            elif column and column.key not in (each.key for each in self._readings.values()):
                self._places[place], self._readings[heading] = heading, column
        if not self._readings:
            advice = "Add one to --query-gpu, such as utilization.gpu."
            raise Unreadable(self._path, f"none of its columns is a reading. {advice}")
        self._traces, self._counts = Traces(self._path, "GPU "), Counter[str]()
        self._mark = ""
        self._short_lines, self._first_short_line = 0, ""
        self._owners: dict[str, str] = {}  # Each host has a GPU 0. The first keeps that name.
        self._last_times: dict[str, float] = {}
        self._steps_back: list[tuple[int, float]] = []  # Lines, and seconds.

    def read(self, devices: Chosen) -> Series:
        named = {*self._places.values()}
        is_timed, is_identified = _TIMESTAMP in named, not named.isdisjoint(_UNIQUE)
        clock, rounds = Clock(self._table), Rounds(self._table)
        blocks = self._blocks()
        if is_timed:
            blocks = (rows.assign(**{TIME: clock.seconds(rows[_TIMESTAMP])}) for rows in blocks)
            blocks = blocks if is_identified else rounds.numbered(blocks)
        for rows in blocks:
            self._add(rows)
        if self._short_lines:
            more = f", with {self._short_lines - 1} more like it" * (self._short_lines > 1)
            self._table.warn(f"{self._first_short_line} is no whole row, and is left out{more}.")
        for line, seconds in sorted(self._steps_back)[:1]:
            self._table.warn(
                f"line {line} of {self._path} goes back by {format_seconds(seconds)}, and the rows "
                "are drawn in order of time. If the clock was set back there, or another host's "
                "log begins, split the file."
            )
        columns = [TIME, *(column.key for column in self._readings.values())]
        series = self._traces.series(columns, devices, from_zero=True)
        if not is_timed:
            series.time_unit = "Samples (the log has no timestamp)"
        if not is_timed and not is_identified:
            self._table.warn(
                f"{self._path} has neither index nor timestamp, so one line may be of several "
                "GPUs. Add index to --query-gpu."
            )
        return series

    def _blocks(self) -> Iterator[Rows]:
        table = self._table
        is_as_written = table.first_bytes.startswith(f"{table.header}\n".encode())
        last = self._places.get(len(table.headings) - 1)
        unit = self._readings[last].unit if last in self._readings else ""
        for text in table.texts():
            *lines, unended = text.split("\n")
            lines = [line * self._is_row(n, line) for n, line in enumerate(lines, table.line + 1)]
            rows = table.rows("\n".join([*lines, unended]), self._places)
            is_kept = np.array([*map(bool, lines), True][: len(rows)])
            if unended:
                may_be_cut = None if unended.endswith(("]", unit or "]")) else last
                is_kept[-1] = table.keeps_unended(
                    text, rows, may_be_cut, is_as_written and ", " in table.header
                ) and self._is_row(table.line, unended)
            table.refuse_extra_cells(rows := rows[is_kept])
            if len(rows):
                yield rows.copy()  # pandas warns of adding a column to a hundred loose ones.

    def _is_row(self, number: int, line: str) -> bool:
        """A log has a header for each run that was appended, and nvidia-smi's errors."""
        table = self._table
        if line == table.header or not line.strip(f'{table.delimiter}" \t'):
            return False
        # A run that was killed leaves part of a row before the next header.
        is_cut = line.lstrip("\ufeff") != table.header and line.endswith(table.header)
        if not is_cut and log_delimiter(line):
            if _meanings(line.split(table.delimiter)) != _meanings(table.headings):
                problem = "starts a log with other columns. Give each its own file."
                raise Unreadable(self._path, f"line {number} {problem}")
            return False
        if is_cut or line.count(table.delimiter) < len(table.headings) - 1:
            self._short_lines += 1
            if not self._first_short_line:
                self._first_short_line = f"line {number} of {self._path}, {shorten(line)},"
            return False
        return True

    def _add(self, rows: Rows) -> None:
        numbers = self._numbers(rows)
        identities = rows.reindex(columns=[*_IDENTITY, Rounds.PLACE], fill_value="")
        for identity, own in identities.groupby([*identities], sort=False).indices.items():
            index, uuid, bus_id, serial, name, host, in_round = map(_known, identity)
            number = re.sub(r"[.,]0*$", "", index)
            place = f"GPU {number}" if number else bus_id or uuid or f"{in_round} {serial}".strip()
            if not place:
                if np.isnan(numbers[own]).all():  # A lost GPU tells not even its index.
                    continue
                place, name = f"every row {name}".strip(), ""
            if (owner := host or uuid) and self._owners.setdefault(place, owner) != owner:
                place = f"{place} of {host}" if host else uuid
            if TIME in rows:
                times = rows[TIME].to_numpy()[own]
                self._note_step_back(place, times, rows.index[own])
            else:
                times = self._counts[place] + np.arange(len(own))
                self._counts[place] += len(own)
            samples = np.column_stack([times, numbers[own]])
            self._traces.add(place, uuid, name, samples, rows.index[own])

    def _note_step_back(self, place: str, times: Samples, lines: Sequence[int]) -> None:
        """Timestamps are in local time. Where many go back, a spreadsheet has sorted the rows."""
        steps = np.diff(times, prepend=self._last_times.get(place, times[0]))
        self._last_times[place] = times[-1]
        if 0 < 2 * len(back := np.flatnonzero(steps < 0)) < np.count_nonzero(steps > 0):
            self._steps_back.append((lines[back[0]], -steps[back[0]]))

    def _numbers(self, rows: Rows) -> Samples:
        texts = {}
        for heading, column in self._readings.items():
            codes, cells = rows[heading].factorize()
            texts[heading] = np.array([*map(column.number_in, cells)], object)[codes]
        if not self._mark:
            self._mark = decimal_mark(x for cells in texts.values() for x in {*cells})
            for heading, column in [*self._readings.items()]:
                # Only its cells tell whether a field that we do not know is a number.
                filled = [cell for cell in {*texts[heading]} if not is_empty(cell)]
                is_text = np.isnan(to_numbers(self._table, filled, self._mark)).any()
                if is_text and not column.unit and not field_of(heading):
                    del self._readings[heading], texts[heading]
        frame = self._table.pandas.DataFrame(texts, rows.index, dtype=object)
        numbers = read_numbers(self._table, frame, self._mark)
        columns = self._readings.values()
        for row, place in np.argwhere((numbers % 1 > 0) & [x.is_whole for x in columns])[:1]:
            heading = [*self._readings][place]
            raise Unreadable(
                self._path,
                f"line {rows.index[row]} has {shorten(rows[heading].iloc[row])} under {heading}, "
                "where nvidia-smi writes a whole number. Undo what a spreadsheet made of it.",
            )
        numbers *= [column.size for column in columns]
        return numbers


def _meanings(headings: list[str]) -> list[object]:
    return [field_of(heading) or tidy(heading.strip('" ')).lower() for heading in headings]


def _known(cell: str) -> str:
    return "" if cell.startswith("[") else tidy(cell)
