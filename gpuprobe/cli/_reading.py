"""Reads a recording of any size, as written or as a spreadsheet has saved it again."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..errors import DeviceNotFoundError
from ..visible import shorten
from ._cells import Batch, Table, Unreadable, tidy
from ._numbers import NotANumber, NumberFormat, decimal_mark
from ._recording import COLUMNS, IDENTITY, TIME
from ._text import plain
from ._thinning import Samples, Trace

_MOST_DEVICES = 1000


class Series(dict[str, dict[str, list[float]]]):
    """By device, then by column: the values, with NaN for an empty cell. A long one is thinned."""

    rows = 0  # Those that the file has of these devices.


def read_recording(
    path: Path,
    after_header: Callable[[], None] = lambda: None,
    devices: Sequence[int | str] | None = None,
) -> Series:
    """`after_header` is for other checks that should not wait for a long file.

    `devices` are CUDA ordinals or starts of UUIDs, as the file has them.
    """
    try:
        with path.open("rb") as file:
            table = Table(path, file)
            after_header()
            return _read_samples(path, table).series(devices)
    except OSError as error:
        raise Unreadable(path, f"{error.strerror}.") from None


def _read_samples(path: Path, table: Table) -> _Reader:
    # A pipe cannot be read twice, so both marks are followed until a time shows which it is.
    readers = {mark: _Reader(path, mark) for mark in ".,"}
    for batch in table.batches():
        if len(readers) > 1 and (mark := decimal_mark(batch.columns[TIME])):
            readers = {mark: readers[mark]}
        for reader in readers.values():
            reader.add(batch)
        if all(reader.error for reader in readers.values()):
            break
    return next(iter(readers.values()))


class _Reader:
    """Gathers each device's numbers, taking one mark for the decimal one."""

    def __init__(self, path: Path, mark: str) -> None:
        self._path, self._mark, self._format = path, mark, NumberFormat(mark)
        self._columns: list[str] = []
        self._traces: dict[str, Trace] = defaultdict(Trace)
        self._earliest: dict[str, tuple[float, int, str]] = {}  # Its time, line and name.
        self._uuids: dict[str, set[str]] = defaultdict(set)
        self.error: Unreadable | None = None

    def add(self, batch: Batch) -> None:
        if self.error:
            return
        self._columns = [name for name in (TIME, *COLUMNS.values()) if name in batch.columns]
        try:
            self._share_out(batch, self._numbers(batch))
        except Unreadable as error:
            self.error = error

    def series(self, devices: Sequence[int | str] | None) -> Series:
        if self.error:
            raise self.error
        if not self._traces:
            raise Unreadable(self._path, "it has no samples.")
        chosen = {*(self._traces if devices is None else map(self._find, devices))}
        series = Series()
        for place, (_, _, name) in sorted(self._earliest.items(), key=lambda item: item[1]):
            trace = self._traces.pop(place)
            if place not in chosen:
                continue
            label = plain(f"{place} {tidy(name).removeprefix('NVIDIA ')}".strip())
            series[label] = dict(zip(self._columns, trace.in_order().T.tolist(), strict=True))
            series.rows += trace.count
        return series

    def _find(self, device: int | str) -> str:
        name = f"cuda:{device}" if isinstance(device, int) else device
        if name in self._traces:
            return name
        found = [
            place
            for place in self._traces
            if name and any(uuid.lower().startswith(name.lower()) for uuid in self._uuids[place])
        ]
        if len(found) == 1:
            return found[0]
        problem = f"{len(found)} devices whose UUID starts with" if found else "no device"
        choices = (
            plain(" ".join([place, *sorted(self._uuids[place] - {"", place})]))
            for place in found or self._traces
        )
        raise DeviceNotFoundError(
            "\n  ".join([f"{self._path} has {problem} {shorten(name)}. Choose from:", *choices])
        )

    def _numbers(self, batch: Batch) -> Samples:
        columns, wrong = [], []
        for name in self._columns:
            cells = batch.columns[name]
            try:
                columns.append(self._format.read(cells, may_be_empty=name != TIME))
            except NotANumber as error:
                wrong.append((batch.lines[cells.index(error.cell)], name, tidy(error.cell)))
        if wrong:
            line, name, text = min(wrong, key=lambda cell: cell[0])
            raise Unreadable(
                self._path,
                f"line {line} has {shorten(text)} under {name}, where a number such as "
                f"1{self._mark}5 belongs. Correct the cell, or delete the line.",
            )
        return np.array(columns).T

    def _share_out(self, batch: Batch, samples: Samples) -> None:
        blank = [""] * len(samples)
        *identity, names = (batch.columns.get(name, blank) for name in IDENTITY)
        identities = list(zip(*identity, strict=True))
        places = {each: _place(*map(tidy, each)) for each in set(identities)}
        for (_, _, uuid), place in places.items():
            self._uuids[place].add(tidy(uuid))
        rows_of = defaultdict(list)
        for row, each in enumerate(identities):
            rows_of[places[each]].append(row)
        for place, rows in rows_of.items():
            self._traces[place].add(samples[rows])
            row = rows[samples[rows, 0].argmin()]
            first = samples[row, 0], batch.lines[row], names[row]
            self._earliest[place] = min(first, self._earliest.get(place, first))
        if len(self._traces) > _MOST_DEVICES:
            problem = f"it names over {_MOST_DEVICES} devices. Check the column {IDENTITY[0]}."
            raise Unreadable(self._path, problem)


def _place(ordinal: str, index: str, uuid: str) -> str:
    ordinal, index = (re.sub(r"[.,]0*$", "", number) for number in (ordinal, index))
    return f"cuda:{ordinal}" if ordinal else uuid or f"NVML GPU {index}"
