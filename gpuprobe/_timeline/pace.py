"""How long one process takes over its spans."""

from __future__ import annotations

from functools import cached_property
from math import nan, sqrt

from .._usage.sums import Sums
from .figures import span_totals
from .reading import Json, Record


class Pace:
    """One process's spans of one name. Their longest is left out, as it is often a warm-up."""

    def __init__(self, process: Process, totals: Json) -> None:
        self.process, self.totals = process, totals
        self.name: str = totals["name"]
        longest = totals["longest"] if totals["count"] > 2 else 0
        self.count: int = totals["count"] - bool(longest)
        self.mean: float = (totals["seconds"] - longest) / self.count
        spread = max(0, (totals["squares"] - longest**2) / self.count - self.mean**2)
        self.error = sqrt(spread / max(1, self.count - 1))
        self.warm_up: float = max(0, longest - self.mean)
        self.gc: float = totals.get("gc", 0) / self.count
        # Of the last few spans. A file of version 1 has no lengths.
        self.ends: list[float] = [process.record.header["started"] + end for end in totals["ends"]]
        self.lengths: list[float] = totals.get("lengths") or [self.mean] * len(self.ends)
        self.starts = [end - length for end, length in zip(self.ends, self.lengths, strict=True)]

    @property
    def is_repeated(self) -> bool:
        return self.count > 1

    @property
    def share(self) -> float:
        """Of the process's time."""
        return min(1.0, self.mean * int(self.totals["count"]) / self.process.seconds)

    @property
    def period(self) -> float:
        return (self.ends[-1] - self.ends[0]) / max(1, len(self.ends) - 1)

    @property
    def deviation(self) -> float:
        return self.error * sqrt(self.count)

    def contains(self, other: Pace) -> bool:
        """Going by the other's last spans."""
        pairs = [*zip(self.starts, self.ends, strict=True)]
        return other is not self and any(
            a - 2e-6 <= start and end <= b + 2e-6 and b - a > end - start
            for start, end in zip(other.starts[-2:], other.ends[-2:], strict=True)
            for a, b in pairs
        )

    @cached_property
    def sums(self) -> Sums | None:
        """Of the rank's own GPU."""
        header = self.process.record.header
        devices = span_totals(header, self.totals).totals.devices
        return None if header["own_device"] is None else devices[header["own_device"]]

    def gpu(self, what: str | int) -> float:
        """A metric's mean, or the share of the time with any of those clocks event reasons."""
        if not self.sums:
            return nan
        if isinstance(what, str):
            return self.sums.mean(what)
        return self.sums.tallies["clock_reasons"].share_with(what)


class Process:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.rank: int = record.header["rank"]
        self.host: str = record.header["host"]
        torch = record.progress.get("torch", {})
        self.is_ahead_of_cuda: bool = torch.get("is_ahead", False)
        self.collectives: dict[str, bool] = torch.get("spans", {})  # Whether a name has any.
        # Id 0 stands for the names beyond the limit.
        self.paces = {t["name"]: Pace(self, t) for t in record.totals if t["count"] and t["id"]}

    @cached_property
    def seconds(self) -> float:
        """From the first of its repeated spans to the last, less the warm-up."""
        paces = [each for each in self.paces.values() if each.is_repeated] or [*self.paces.values()]
        first = min((each.totals.get("first", 0) for each in paces), default=0)
        last = max((each.totals["ends"][-1] for each in paces), default=self.record.seconds)
        return float(max(1e-9, last - first - max((each.warm_up for each in paces), default=0)))
