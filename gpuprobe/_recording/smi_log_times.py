"""The timestamps of nvidia-smi's log: when a row was read, and failing an index, of which GPU."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._columns import TIME
from .._plotting.thinning import Samples
from ..visible import shorten
from .table import Rows, Table, Unreadable, tidy

_STAMP = re.compile(r"(\w{1,4}[-/. ]\w{1,9}[-/. ]\w{1,4})[ T]\d\d?:\d\d:\d\d")
_EITHER_ORDER = re.compile(r"(0?[1-9]|1[0-2])\D(0?[1-9]|1[0-2])\D")
_FIX = "Plot the log as nvidia-smi wrote it, or format the column as yyyy-mm-dd hh:mm:ss.000."
_MOST_GPUS = 32
# Seconds. A step shorter than the first is within a round, and one longer than the second is not.
_LEAST_PAUSE, _MOST_PAUSE = 0.008, 0.5


class Clock:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._origin: Any = None
        self._dates: dict[str, int] = {}  # Each with its first line.

    def seconds(self, cells: Rows) -> Samples:
        """Since the first row's."""
        texts = [tidy(cell).replace(",", ".") for cell in cells.to_numpy()]
        times = self._table.pandas.to_datetime(texts, format="mixed", utc=True, errors="coerce")
        for line, text, is_wrong in zip(cells.index, texts, times.isna(), strict=True):
            if is_wrong or not (found := _STAMP.match(text)):
                problem = f"has {shorten(text)} under timestamp, and no date with a time in seconds"
                raise Unreadable(self._table.path, f"line {line} {problem}. {_FIX}")
            self._dates.setdefault(found[1], line)
        for date, line in self._dates.items():
            if len(self._dates) > 1 and _EITHER_ORDER.match(date):  # Within a day it is all one.
                problem = f"has the date {date}, where the day or the month may be first"
                raise Unreadable(self._table.path, f"line {line} {problem}. {_FIX}")
        if self._origin is None:
            self._origin = times[0]
        return np.asarray((times - self._origin).total_seconds())


class Rounds:
    """nvidia-smi reads one GPU after another, and then pauses."""

    PLACE = "its place in its round"

    def __init__(self, table: Table) -> None:
        self._table = table
        self._pause, self._size, self._left_out = 0.0, 0, 0

    def numbered(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        """With the column PLACE. A round that lacks a GPU is left out: it could be any."""
        last_round = None  # It may go on in the next block.
        for block in blocks:
            rows = self._table.pandas.concat([last_round, block])
            starts = self._starts(rows)
            last_round = rows[starts[-1] :]
            yield from self._whole(rows[: starts[-1]], starts[:-1])
        if last_round is not None:
            yield from self._whole(last_round, np.zeros(1, int))
        path, warn = self._table.path, self._table.warn
        if self._size > 1:
            warn(f"{path} has no index, so a line is one of the {self._size} rows of each round.")
        if self._left_out:
            problem = f"are in rounds that do not have {self._size}, and are left out"
            warn(f"{self._left_out} rows of {path} {problem}. Add index to --query-gpu.")

    def _starts(self, rows: Rows) -> Any:
        steps = np.abs(np.diff(rows[TIME]))
        if not self._pause:
            period = np.quantile([0, *steps], 1 - 1 / _MOST_GPUS, method="higher")
            self._pause = float(np.clip(period / 3, _LEAST_PAUSE, _MOST_PAUSE))
        starts = np.append(0, np.flatnonzero(steps > self._pause) + 1)
        sizes = np.diff(starts, append=len(rows))
        self._size = self._size or int(np.argmax(np.bincount(sizes, weights=sizes)))
        if self._size > _MOST_GPUS or sizes[-1] > 100 * _MOST_GPUS:
            problem = "it has no index, and its timestamps are too close to tell the GPUs apart"
            raise Unreadable(self._table.path, f"{problem}. Add index to --query-gpu.")
        return starts

    def _whole(self, rows: Rows, starts: Any) -> Iterator[Rows]:
        sizes = np.diff(starts, append=len(rows))
        whole = rows[np.repeat(sizes == self._size, sizes)]
        self._left_out += len(rows) - len(whole)
        places = [f"row {n + 1}" for n in range(self._size)] if self._size > 1 else ["GPU"]
        if len(whole):
            yield whole.assign(**{self.PLACE: places * (len(whole) // self._size)})
