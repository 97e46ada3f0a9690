"""Writes the CSV of `gpuprobe record`."""

from __future__ import annotations

import csv
import io
import time
from collections.abc import Iterable, Mapping, Sequence

from .. import _core
from .._columns import COLUMNS, IDENTITY, METRICS, TIME, UNIX_TIME
from .._devices.device import known_name, known_uuid
from .._quantities import csv_number, csv_text
from .._sampling.sampler import Sampler


class Recording:
    """A sampler's samples as CSV: the `header`, and then `new_lines` again and again."""

    def __init__(self, sampler: Sampler, more: Mapping[str, str]) -> None:
        """`more` has the columns beyond METRICS, each with the sampled metric that fills it."""
        self._sources = [*METRICS, *more.values()]
        self._sampler = sampler
        self._identities = [
            [*map(csv_text, (ordinal, _core.last_index(gpu), known_uuid(gpu), known_name(gpu)))]
            for gpu, ordinal in zip(sampler.devices, sampler._selection.ordinals, strict=True)
        ]
        self._origin: float | None = None
        self._last_time: float | None = None
        self._longest_step = _core.time_until_late(min(sampler.intervals.values()))
        self.lost = 0
        self.seconds_unsampled = 0.0
        headings = [COLUMNS[metric] for metric in (*METRICS, *more)]
        self.header = _lines([_row(TIME, IDENTITY, headings, UNIX_TIME)])

    def new_lines(self) -> bytes:
        history = self._sampler.history(new=True)
        self.lost += history.lost
        times, *tables = (history[name].tolist() for name in ("time", *self._sources))
        if times and self._origin is None:
            self._origin = times[0]
        self._note_gaps(times, follows_last=not history.lost)
        # Taken afresh, since the host's clock can be set, and runs on while the host sleeps.
        to_unix = time.time() - time.monotonic()
        rows = (
            _row(
                f"{at - self._origin:.4f}",
                identity,
                [csv_number(table[row][column]) for table in tables],
                f"{at + to_unix:.4f}",
            )
            for row, at in enumerate(times)
            for column, identity in enumerate(self._identities)
        )
        return _lines(rows)

    def _note_gaps(self, times: list[float], follows_last: bool) -> None:
        last = self._last_time if follows_last else None
        for at in times:
            if last is not None and at - last > self._longest_step:
                self.seconds_unsampled += at - last
            self._last_time = last = at


def _row(seconds: str, identity: Sequence[str], values: Sequence[str], unix: str) -> list[str]:
    return [seconds, *identity, *values[: len(METRICS)], unix, *values[len(METRICS) :]]


def _lines(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
