"""What a timeline follows on each GPU, and the sampling behind it."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _core
from .._catalog import CATALOG, choose_intervals
from .._devices.device import known_name
from .._devices.selection import Selection
from .._health.events import Events
from .._health.rules import BRAKE, HEAT, POWER_CAP, SLOWDOWN
from .._measuring.exporting import tag_of
from .._measuring.measure import with_quick_intervals
from .._sampling.frames import identities
from .._sampling.sampler import BudgetedSampler, named
from .._sampling.window import Window

Interval = float | Mapping[str, float] | None

_METER = -1  # In place of a metric's position: the power, by the energy meter.
_IDLE = 0x1  # Among the clocks event reasons.
# Seconds. The meter's sensors lag, and it takes about half of this to make up for that.
_METER_NEEDS = 1.0
# The memory is first, since the core takes its failure for the GPU's.
_SUMMED = ("memory_used", "gpu_util", "sm_clock")
_WATCHED = {"clock_reasons": 0.1, "other_processes": 0.25, "energy": 0.1}


class _Series(NamedTuple):
    name: str
    metric: str = ""  # If it is only some bits of that.
    mask: int = 0
    on: str = ""  # The marks for when it leaves 0, and when it returns.
    off: str = ""


def _throttling(name: str, mask: int, cause: str) -> _Series:
    on, off = f"throttled by {cause}", f"no longer throttled by {cause}"
    return _Series(name, "clock_reasons", mask, on, off)


_CONDITIONS = (
    _throttling("power_capped", POWER_CAP, "the power limit"),
    _throttling("slowed", HEAT | BRAKE | SLOWDOWN, "heat or the hardware"),
    _Series("idle", "clock_reasons", _IDLE),
    _Series("shared", "other_processes", 0, "used by another process", "used by no other process"),
)


def sampling_intervals(more: tuple[str, ...], interval: Interval) -> dict[str, float]:
    """By metric. `interval` is the caller's, and leaves alone what is only watched for marks."""
    # The meter has these two.
    names = tuple(dict.fromkeys(n for n in (*_SUMMED, *more) if n not in ("power", "energy")))
    if hasattr(interval, "keys"):
        interval = {n: s for n, s in interval.items() if n not in ("power", "energy")}  # type: ignore[union-attr]
    chosen = choose_intervals(with_quick_intervals(names, interval), names)
    return chosen | {name: min(chosen.get(name, most), most) for name, most in _WATCHED.items()}


class Gpus:
    """Samples and listens from `start` until `close`."""

    def __init__(self, selection: Selection, more: tuple[str, ...], interval: Interval) -> None:
        self.selection = selection
        intervals = sampling_intervals(more, interval)
        summed = dict.fromkeys(n for n in (*_SUMMED, "power", *more) if n != "energy")
        self._series = [*map(_Series, summed), *_CONDITIONS]
        self.sampler = BudgetedSampler(
            intervals,
            intervals,
            devices=selection,
            capacity=1,
            exact=named(more, interval),
            background=["energy", "other_processes"],
        )
        self.events: Events | None = None

    def start(self) -> None:
        """If it fails, `close` is still to be called."""
        selection = self.selection
        self.events = Events(selection, timeout=_core.PATIENCE)
        self.sampler.start()
        # A window starts the meters, which the sampler then keeps going.
        columns = range(len(selection.devices))
        Window.open(self.sampler, columns, ("memory_used",), False).close(time.perf_counter())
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

    def describe(self) -> dict[str, Any]:
        """For the file's header. `needs` is the shortest span that a series can resolve."""
        intervals = self.sampler._intervals_now()
        series = []
        for each in self._series:
            entry: dict[str, Any] = {"name": each.name}
            if not each.metric:
                row = CATALOG[each.name]
                needs = max(row.period, intervals.get(each.name, _METER_NEEDS))
                entry |= {"kind": row.kind, "unit": row.unit, "needs": needs}
            series.append(entry)
        return {"devices": self._rows, "series": series}

    def sources(self) -> list[tuple[int, int]]:
        """By series: its metric's position in the sampler, and its mask."""
        position = {"power": _METER} | {name: i for i, name in enumerate(self.sampler.metrics)}
        return [(position[each.metric or each.name], each.mask) for each in self._series]

    def labels(self) -> list[list[str]]:
        """By device and series, as JSON: its track, and its two marks."""
        return [
            [json.dumps(f"{row['tag']} {text}") if text else "" for text in (track, on, off)]
            for row in self._rows
            for name, metric, _, on, off in self._series
            for track in ["" if metric else name]
        ]
