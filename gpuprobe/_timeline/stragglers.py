"""The ranks whose spans are clearly slower than their peers'."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import isnan, sqrt
from statistics import median_low
from typing import Any

from .._health.rules import IDLE
from .._usage.conditions import THROTTLING
from .findings import StragglerCause
from .pace import Pace, Process
from .printing import span_label
from .reading import Record
from .waiting import has_waited

CHECKPOINT = "checkpoint"  # The callbacks' span, in which one rank is meant to do the work.

_LEAST_RATIO = 1.2
_LEAST_SIGMAS = 4  # Of the difference's standard error.
_LEAST_EACH, _LEAST_IN_ALL = 0.005, 0.1  # Seconds lost. Less is the scheduler's noise.
_LEAST_UNREPEATED = 1.0  # Seconds lost, in spans that are too few to show their spread.
_COSTLY, _LEAST_COSTLY = 0.15, 0.5  # Of the time, and seconds.
_TWO_PAUSES = 1.25  # Standard errors. One pause among equal spans makes 1, and two make 1.4.
_LOW_CLOCK = 0.9  # Of the peers'.
_MORE_OFTEN = 0.25  # Of the time.
_MOST_PEERS = 15


@dataclass(frozen=True)
class Straggler:
    """`rank` takes `ratio` times as long over `span` as its peers: `seconds`, not `peer_seconds`.

    `cause` is "gpu" if its GPU's clock or throttling explains that, "gc" if Python's garbage
    collector does, and otherwise "unknown". `evidence` tells why.
    """

    rank: int
    host: str
    span: str
    ratio: float
    seconds: float
    peer_seconds: float
    cause: StragglerCause
    evidence: str

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        return asdict(self)

    def __str__(self) -> str:
        return (
            f"Rank {self.rank} on {span_label(self.host)} takes {self.ratio:.2f} times as long as "
            f"its peers over '{span_label(self.span)}'. {self.evidence}"
        )


def by_name(processes: Sequence[Process]) -> dict[str, list[Pace]]:
    """The quickest first, for each name that several have."""
    paces: dict[str, list[Pace]] = {}
    for pace in (pace for each in processes for pace in each.paces.values()):
        paces.setdefault(pace.name, []).append(pace)
    return {n: sorted(each, key=lambda pace: pace.mean) for n, each in paces.items() if each[1:]}


def check_comparable(record: Record) -> None:
    """Raises, as comparing it with others would, if the record is damaged."""
    for pace in Process(record).paces.values():
        _blame_gpu(pace, [pace])
        _ = pace.gpu("gpu_util"), pace.share, pace.period


def slower_among(paces: list[Pace]) -> Iterator[tuple[Pace, Straggler | None]]:
    """Those that did not wait. One that may have has None. `paces` has the quickest first."""
    # The middle one of the others, for any rank that is slower than it.
    usual = paces[max(0, len(paces) - 2) // 2]
    for pace in paces if usual.name != CHECKPOINT else ():
        if is_slower(pace, usual):
            quick = [each for each in reversed(paces) if each.mean <= usual.mean]
            if not (waited := has_waited(pace, quick)):
                yield pace, None if waited is None else straggler_of(pace, usual, quick)


def is_slower(pace: Pace, usual: Pace) -> bool:
    lost = pace.mean - usual.mean
    least = _LEAST_IN_ALL if pace.totals["count"] > 2 else _LEAST_UNREPEATED
    error = sqrt(pace.error**2 + usual.error**2)
    # Pauses are uneven by nature. They count if they were seen directly, or cost very much.
    is_costly = lost * pace.count >= max(_COSTLY * pace.process.seconds, _LEAST_COSTLY)
    is_sure = (
        lost >= _LEAST_SIGMAS * error
        or (_is_gc(pace, usual) and lost >= _LEAST_SIGMAS / 2 * error)
        or (is_costly and lost >= _TWO_PAUSES * pace.error + _LEAST_SIGMAS * usual.error)
    )
    return (
        pace.mean >= _LEAST_RATIO * usual.mean > 0
        and lost >= max(_LEAST_EACH, least / int(pace.totals["count"]))
        and is_sure
    )


def straggler_of(pace: Pace, usual: Pace, quick: list[Pace]) -> Straggler:
    cause: StragglerCause
    if _is_gc(pace, usual):
        share = min(1.0, (pace.gc - usual.gc) / (pace.mean - usual.mean))
        cause, evidence = "gc", f"Python's garbage collector takes {share:.0%} of the difference."
    elif evidence := _blame_gpu(pace, quick[:_MOST_PEERS]):
        cause = "gpu"
    else:
        cause, evidence = "unknown", _why_not_gpu(pace)
    own, ratio = pace.process, pace.mean / usual.mean
    return Straggler(own.rank, own.host, pace.name, ratio, pace.mean, usual.mean, cause, evidence)


def _is_gc(pace: Pace, usual: Pace) -> bool:
    return pace.gc - usual.gc > (pace.mean - usual.mean) / 2


def _blame_gpu(pace: Pace, peers: list[Pace]) -> str:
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


def _why_not_gpu(pace: Pace) -> str:
    if not pace.sums or isnan(pace.gpu("sm_clock")):
        return "Its GPU's clock is not known."
    if "sm_clock" in pace.sums.partial(("sm_clock",)):
        return "Its GPU failed or hung for part of that time."
    return "Its GPU's clock and throttling do not explain it."
