"""The ranks whose spans are clearly slower than their peers'."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from math import isnan, nan, sqrt
from statistics import median, median_low
from typing import Any

from .._health.rules import IDLE
from .._usage.conditions import THROTTLING
from .._usage.sums import Sums
from .figures import span_totals
from .printing import span_label
from .reading import Json, Record

_LEAST_RATIO = 1.2
_LEAST_SIGMAS = 4  # Of the difference's standard error.
_LEAST_EACH, _LEAST_IN_ALL = 0.005, 0.1  # Seconds lost. Less is the scheduler's noise.
_LEAST_UNREPEATED = 1.0  # Seconds lost, in spans that are too few to show their spread.
_LOW_CLOCK = 0.9  # Of the peers'.
_MORE_OFTEN = 0.25  # Of the time.


@dataclass(frozen=True)
class Straggler:
    """`rank` takes `ratio` times as long over `span` as its peers: `seconds`, not `peer_seconds`.

    `cause` is "gpu" if its GPU's clock or throttling explains that, as `evidence` then tells, and
    otherwise "unknown".
    """

    rank: int
    host: str
    span: str
    ratio: float
    seconds: float
    peer_seconds: float
    cause: str
    evidence: str

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        return asdict(self)

    def __str__(self) -> str:
        return (
            f"Rank {self.rank} on {span_label(self.host)} takes {self.ratio:.2f} times as long as "
            f"its peers over '{span_label(self.span)}'. {self.evidence}"
        )


class _Pace:
    """One rank's spans of one name. Their longest is left out, as it is often a warm-up."""

    def __init__(self, header: Json, totals: Json) -> None:
        self.header, self.totals = header, totals
        longest = totals["longest"] if totals["count"] > 2 else 0
        self.count = totals["count"] - bool(longest)
        self.mean: float = (totals["seconds"] - longest) / self.count
        spread = max(0, (totals["squares"] - longest**2) / self.count - self.mean**2)
        self.error = sqrt(spread / max(1, self.count - 1))
        first = totals["count"] - len(totals["ends"])
        self.ends = {i: header["started"] + end for i, end in enumerate(totals["ends"], first)}

    @cached_property
    def sums(self) -> Sums | None:
        """Of the rank's own GPU."""
        column = self.header["own_device"]
        devices = span_totals(self.header, self.totals).totals.devices
        return None if column is None else devices[column]

    def gpu(self, what: str | int) -> float:
        """A metric's mean, or the share of the time with any of those clocks event reasons."""
        if not self.sums:
            return nan
        if isinstance(what, str):
            return self.sums.mean(what)
        return self.sums.tallies["clock_reasons"].share_with(what)


def find_stragglers(records: Sequence[Record]) -> list[Straggler]:
    """The worst first."""
    by_name: dict[str, list[_Pace]] = {}
    for record in records:
        for totals in record.totals if record.header["rank"] is not None else ():
            if totals["count"] and totals["id"]:  # Not the names beyond the limit.
                by_name.setdefault(totals["name"], []).append(_Pace(record.header, totals))
    found = [each for paces in by_name.values() for each in _among(paces)]
    return sorted(found, key=lambda each: -each.ratio)


def check_comparable(record: Record) -> None:
    """Raises, as comparing it with others would, if the record is damaged."""
    for pace in (_Pace(record.header, totals) for totals in record.totals if totals["count"]):
        _blame_gpu(pace, [pace])
        pace.gpu("gpu_util")


def _among(paces: list[_Pace]) -> Iterator[Straggler]:
    paces.sort(key=lambda pace: pace.mean)
    # The middle one of the others, for any rank that is slower than it.
    usual = paces[max(0, len(paces) - 2) // 2]
    for pace in paces:
        if _is_slower(pace, usual):
            quick = [each for each in paces if each.mean * _LEAST_RATIO <= pace.mean]
            if not _has_waited(pace, quick, pace.mean - usual.mean):
                evidence = _blame_gpu(pace, quick)
                yield Straggler(
                    rank=pace.header["rank"],
                    host=pace.header["host"],
                    span=pace.totals["name"],
                    ratio=pace.mean / usual.mean,
                    seconds=pace.mean,
                    peer_seconds=usual.mean,
                    cause="gpu" if evidence else "unknown",
                    evidence=evidence or _why_not_gpu(pace),
                )


def _is_slower(pace: _Pace, usual: _Pace) -> bool:
    lost = pace.mean - usual.mean
    least = _LEAST_IN_ALL if pace.totals["count"] > 2 else _LEAST_UNREPEATED
    return (
        pace.mean >= _LEAST_RATIO * usual.mean > 0
        and lost >= max(_LEAST_EACH, least / int(pace.totals["count"]))
        and lost >= _LEAST_SIGMAS * sqrt(pace.error**2 + usual.error**2)
    )


def _has_waited(pace: _Pace, quick: list[_Pace], lost: float) -> bool:
    """A collective ends at once on all ranks, so it is longest on those that came first."""
    delays = [
        end - each.ends[i] for each in quick for i, end in pace.ends.items() if i in each.ends
    ]
    return bool(delays) and median(map(abs, delays)) < lost / 2


def _blame_gpu(pace: _Pace, peers: list[_Pace]) -> str:
    def compare(what: str | int) -> tuple[float, float]:
        own, others = pace.gpu(what), [v for each in peers if (v := each.gpu(what)) == v]
        return (own, median_low(others)) if own == own and others else (0, 0)

    findings = []
    clock, usual = compare("sm_clock")
    # A GPU that waits for a slow host lowers its clock too.
    idle, usually_idle = compare(IDLE)
    is_waiting = idle > usually_idle + _MORE_OFTEN and not pace.gpu("gpu_util") >= 50
    if clock < _LOW_CLOCK * usual and not is_waiting:
        findings.append(f"ran at {clock:.0f} MHz, and theirs at {usual:.0f} MHz")
    for cause, reasons in THROTTLING.items():
        share, usual = compare(reasons)
        if share > usual + _MORE_OFTEN:
            findings.append(f"was throttled by {cause} for {share:.0%} of that time")
    return f"Its GPU {'; it '.join(findings)}." if findings else ""


def _why_not_gpu(pace: _Pace) -> str:
    if not pace.sums or isnan(pace.gpu("sm_clock")):
        return "Its GPU's clock is not known."
    if "sm_clock" in pace.sums.partial(("sm_clock",)):
        return "Its GPU failed or hung for part of that time."
    return "Its GPU's clock and throttling do not explain it."
