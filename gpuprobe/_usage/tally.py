"""One metric of one device, summed up. csrc/usage/accumulator.hpp has the fields' meanings."""

from __future__ import annotations

from collections.abc import Mapping
from math import nan
from typing import NamedTuple


class Tally(NamedTuple):
    peak: float
    integral: float
    seconds: float
    change: float
    seconds_by_flags: Mapping[int, float]

    def share_with(self, mask: int) -> float:
        """Of the time, with any of those bits set."""
        seconds = sum(time for flags, time in self.seconds_by_flags.items() if flags & mask)
        return seconds / self.seconds if self.seconds else nan


NO_TALLY = Tally(nan, 0, 0, nan, {})
