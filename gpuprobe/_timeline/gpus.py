"""What a timeline follows on each GPU, and the sampling behind it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .. import _core
from .._catalog import CATALOG, choose_intervals
from .._devices.device import known_name
from .._devices.selection import Selection
from .._health.events import Events
from .._sampling.frames import identities
from .._sampling.sampler import BudgetedSampler, named
from .._usage.conditions import THROTTLING, WATCHED
from .._usage.figures import tag_of
from .._usage.measure import with_quick_intervals
from .._usage.sums import seconds_needed

Interval = float | Mapping[str, float] | None

# The memory is first, since the core takes its failure for the GPU's.
_DRAWN = ("memory_used", "gpu_util", "sm_clock", "power", "power_instant")
_UNDRAWN = {**WATCHED, "energy": 0.1, "memory_free": 0.1, "own_memory": 0.1}
# By metric: some of its bits, and the marks for when it gets any and when it loses them.
_MARKS = {
    "clock_reasons": [
        (bits, f"throttled by {cause}", f"no longer throttled by {cause}")
        for cause, bits in THROTTLING.items()
    ],
    "other_processes": [(2**63 - 1, "used by another process", "used by no other process")],
}


def sampling_intervals(more: tuple[str, ...], interval: Interval) -> dict[str, float]:
    """By metric. `interval` is the caller's, and leaves alone what is not drawn."""
    names = tuple(dict.fromkeys(name for name in (*_DRAWN, *more) if name != "energy"))
    if hasattr(interval, "keys"):
        interval = {n: s for n, s in interval.items() if n != "energy"}  # type: ignore[union-attr]
    chosen = choose_intervals(with_quick_intervals(names, interval), names)
    return chosen | {name: min(chosen.get(name, most), most) for name, most in _UNDRAWN.items()}


class Gpus:
    """Samples and listens from `start` until `close`."""

    def __init__(self, selection: Selection, more: tuple[str, ...], interval: Interval) -> None:
        self.selection = selection
        intervals = sampling_intervals(more, interval)
        self._drawn = {*_DRAWN, *more} - {"energy"}
        self.sampler = BudgetedSampler(
            intervals,
            intervals,
            devices=selection,
            capacity=1,
            exact=named(more, interval) - {"energy"},
            background=["energy", "other_processes", "own_memory"],
        )
        self.events: Events | None = None
        # Under `gpuprobe record`, the job is our descendants.
        self._own = "own_memory" + "_with_children" * ("own_memory_with_children" in more)

    def start(self) -> None:
        """If it fails, `close` is still to be called."""
        selection = self.selection
        self.events = Events(selection, timeout=_core.PATIENCE)
        self.sampler._native.start_polling_power()
        self.sampler.start()
        self._rows = [
            {**identity, "name": known_name(gpu), "label": label}
            for gpu, label, identity in zip(
                selection.devices, selection.names, identities(selection), strict=True
            )
        ]
        for gpu, row in zip(selection.devices, self._rows, strict=True):
            row["tag"] = tag_of({**row, "parent": gpu.parent})
            row["whole"] = self.events._wholes.index(gpu.parent or gpu)

    def stop_listening(self, timeout: float) -> None:
        if self.events:
            self.events.close(timeout)

    def close(self) -> None:
        self.stop_listening(0)
        self.sampler.stop()

    def memory_of(self, column: int) -> list[float]:
        """The latest of what is used, free and our own. It asks no driver."""
        rows, names = self.sampler._rows, ("memory_used", "memory_free", self._own)
        return [self.sampler._native.value(rows[name] + column) for name in names]

    def describe(self) -> dict[str, Any]:
        """For the file's header. `needs` is the shortest span that a series can resolve."""
        series = []
        for name, interval in self.sampler._intervals_now().items():
            row = CATALOG[name]
            drawn = {"kind": row.kind, "unit": row.unit, "needs": seconds_needed(name, interval)}
            series.append({"name": name, **(drawn if name in self._drawn else {})})
        return {"devices": self._rows, "series": series}

    def labels(self) -> list[tuple[str, list[tuple[int, str, str]]]]:
        """By device and metric, as JSON: its track, and its marks."""

        def of(row: dict[str, Any], text: str) -> str:
            return json.dumps(f"{row['tag']} {text}")

        return [
            (
                of(row, name) if name in self._drawn else "",
                [(bits, of(row, on), of(row, off)) for bits, on, off in _MARKS.get(name, ())],
            )
            for row in self._rows
            for name in self.sampler.metrics
        ]
