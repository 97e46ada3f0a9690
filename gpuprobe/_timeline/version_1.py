"""The sums of a timeline's file of version 1."""

from __future__ import annotations

from collections.abc import Iterator
from math import nan

from .._health.rules import IDLE, POWER_CAP, SLOWDOWN
from .._usage.conditions import conditions_of
from .._usage.energy import WHOLE, Energy
from .._usage.sums import Sums
from .._usage.tally import Tally
from .reading import Json

# It had a series for each of these, and not the reasons themselves.
_REASONS = {"power_capped": POWER_CAP, "slowed": SLOWDOWN, "idle": IDLE}


def sums_of_version_1(header: Json, totals: Json) -> Iterator[Sums]:
    """A cell was a peak, an integral and the seconds known. Its "power" was the meter's."""
    cells, covered = iter(totals["sums"]), totals["covered"]
    for _ in header["devices"]:
        tallies = {}
        for series in header["series"]:
            peak, integral, seconds = next(cells) if totals["sums"] else (None, 0, 0)
            change = integral if seconds and series.get("kind") == "counter" else nan
            tallies[series["name"]] = Tally(
                nan if peak is None else peak, integral, seconds, change, {}
            )
        by_flags = {bit: tallies[name].integral for name, bit in _REASONS.items()}
        tallies["clock_reasons"] = tallies.get("clock_reasons", tallies["idle"])._replace(
            seconds_by_flags=by_flags
        )
        tallies.setdefault("other_processes", tallies["shared"])
        _, joules, seconds, _, _ = tallies["power"]
        energy = Energy()
        if seconds:
            energy = Energy(joules, joules / seconds, nan, "counter", seconds < WHOLE * covered)
        yield Sums(covered, tallies, energy, conditions_of(tallies, covered))
