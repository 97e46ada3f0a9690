"""Writes the CSV of `gpuprobe record`. docs/cli.md documents it as a stable format."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import Sampler, _core
from .._device import known_name, known_uuid
from ._text import plain

TIME = "time_s"
IDENTITY = ("cuda_ordinal", "nvml_index", "uuid", "name")
# By metric. Columns may be added at the end, and never renamed, moved or given other units.
COLUMNS = {
    "memory_used": "memory_used_bytes",
    "memory_total": "memory_total_bytes",
    "gpu_util": "gpu_util_percent",
    "power": "power_watts",
    "energy": "energy_joules",
    "temperature": "temperature_celsius",
}


def _text(value: object) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = "" if value is None else plain(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.3f}".rstrip("0").rstrip(".")


class Recording:
    """Moves a sampler's new samples to a file, in whole lines, and flushes them at once."""

    def __init__(self, path: Path, sampler: Sampler, overwrite: bool) -> None:
        self._sampler = sampler
        self._identities = [
            [*map(_text, (ordinal, _core.last_index(gpu), known_uuid(gpu), known_name(gpu)))]
            for gpu, ordinal in zip(sampler.devices, sampler._selection.ordinals, strict=True)
        ]
        self._origin: float | None = None
        self.lost = 0
        self._file = path.open("wb" if overwrite else "xb")
        self._write([[TIME, *IDENTITY, *COLUMNS.values()]])

    def catch_up(self) -> None:
        history = self._sampler.history(new=True)
        self.lost += history.lost
        times, tables = history["time"].tolist(), [history[name].tolist() for name in COLUMNS]
        if times:
            origin = self._origin = self._origin or times[0]
            self._write(
                [
                    f"{at - origin:.4f}",
                    *identity,
                    *(_number(table[row][column]) for table in tables),
                ]
                for row, at in enumerate(times)
                for column, identity in enumerate(self._identities)
            )

    def close(self) -> None:
        self._file.close()

    def _write(self, rows: Iterable[Sequence[str]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        self._file.write(text.getvalue().encode())
        self._file.flush()
