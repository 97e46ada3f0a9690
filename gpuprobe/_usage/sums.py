"""What the core has summed up of one device, for a window or for the spans of one name."""

from __future__ import annotations

from collections.abc import Mapping
from math import nan
from typing import NamedTuple

from .._catalog import CATALOG
from .conditions import Conditions
from .energy import WHOLE, Energy
from .tally import NO_TALLY, Tally

# What every window and every span sums up.
METRICS: tuple[str, ...] = ("memory_used", "gpu_util", "power", "energy")

_PARTIAL = ("memory_used", "energy", "power", "gpu_util")  # In the order of a table's columns.
_KINDS = {name: row.kind for name, row in CATALOG.items()}
_MOST_WATTS = 100_000  # As for a reading of the power, in csrc/nvml/readings.hpp.
_METER_NEEDS = 1.0  # Seconds, of which one step of the sensors is a tenth.


class Sums(NamedTuple):
    covered: float  # Seconds, of which none counts twice.
    tallies: Mapping[str, Tally]
    energy: Energy
    conditions: Conditions | None = None

    def mean(self, metric: str) -> float:
        _, integral, seconds, change, _ = self._tally(metric)
        is_reset = _KINDS[metric] == "counter" and self.change(metric) != change
        return integral / seconds if seconds and not is_reset else nan

    def peak(self, metric: str) -> float:
        peak = self._tally(metric).peak
        # With no reading inside a span, the one before is all that there is.
        return self.mean(metric) if peak != peak and _KINDS[metric] == "gauge" else peak

    def change(self, metric: str) -> float:
        tally = self._tally(metric)
        has_jumped = metric == "energy" and tally.change > _MOST_WATTS * (tally.seconds + 1)
        return nan if has_jumped else tally.change

    def partial(self, more: tuple[str, ...]) -> list[str]:
        """Of METRICS and of those."""
        least, tallies = WHOLE * self.covered, self.tallies
        return [
            name
            for name in (dict.fromkeys(_PARTIAL + more) if more else _PARTIAL)
            if (self.energy.is_partial and name in ("energy", "power"))
            or (name != "energy" and 0 < tallies.get(name, NO_TALLY).seconds < least)
        ]

    def _tally(self, metric: str) -> Tally:
        if metric == "energy" and metric not in self.tallies:  # No two ends read the counter.
            return Tally(nan, self.energy.joules, self.covered, self.energy.joules, {})
        return self.tallies.get(metric, NO_TALLY)


class Totals(NamedTuple):
    seconds: float
    too_short: tuple[str, ...]
    metrics: tuple[str, ...]  # Those that were asked for beyond METRICS.
    devices: list[Sums]


def seconds_needed(metric: str, interval: float) -> float:
    """The one rule for `too_short`. `interval` is how far apart its readings can be."""
    return _METER_NEEDS if metric in ("energy", "power") else max(CATALOG[metric].period, interval)
