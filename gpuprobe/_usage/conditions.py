"""What spoils a block as a benchmark: throttling, Xids and other processes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import nan
from typing import NamedTuple

from .._health.events import Event
from .._health.rules import BRAKE, COOL, HARDWARE_HEAT, HEAT, POWER_CAP, SLOWDOWN
from .._health.xids import ADVICE
from .tally import NO_TALLY, Tally

# What is sampled for it, and how often.
WATCHED = {"clock_reasons": 0.02, "other_processes": 0.25}
# By cause: the driver's counter of its seconds, and its bits among the clocks event reasons.
CAUSES = {
    "the power limit": ("power_throttle_time", POWER_CAP),
    "heat": ("thermal_throttle_time", HEAT),
    "the power brake": ("power_brake_time", BRAKE),
}
# The same in two kinds, as a trace and a comparison of ranks have them.
THROTTLING = {"heat or the hardware": HEAT | BRAKE | SLOWDOWN, "the power limit": POWER_CAP}
_PLATFORM = "the platform (in the name of heat, with a cool die)"


class Conditions(NamedTuple):
    """One device's. `throttled` is in percent, and NaN where the driver does not tell."""

    throttled: float
    warnings: tuple[str, ...]
    unchecked: tuple[str, ...]


def conditions_of(
    tallies: Mapping[str, Tally],
    seconds: float,
    events: Sequence[Event] | None = None,
    names: Sequence[str] = (),
) -> Conditions:
    """`events` is None if nobody listened. `names` are of the other processes."""
    throttled, causes = throttling(tallies, seconds)
    if _is_cool(tallies):
        causes = tuple(_PLATFORM if cause == "heat" else cause for cause in causes)
    listed = tallies.get("other_processes", NO_TALLY)
    others = int(listed.peak) if listed.peak > 0 else int(listed.integral > 0)
    is_known = {
        "throttling": throttled == throttled,
        "Xids": events is not None,
        "other processes": others or listed.change == listed.change,
    }
    return Conditions(
        throttled,
        tuple(warnings_of(throttled, causes, events or (), others, names)),
        tuple(what for what, known in is_known.items() if not known),
    )


def warnings_of(
    throttled: float,
    causes: Sequence[str],
    events: Sequence[Event],
    others: int,
    names: Sequence[str],
) -> Iterator[str]:
    if throttled > 0:
        share = f"{throttled:.0f}%" if throttled >= 1 else "under 1%"
        yield f"Throttled by {' and '.join(causes)} for {share} of the time."
    for (xid, action), count in Counter((event.xid, event.action) for event in events).items():
        yield f"Xid {xid}{f', {count} times' * (count > 1)}. {ADVICE[action]}"
    if others:
        who = "Another process" if others == 1 else f"{others} other processes"
        listed = ", ".join(names[:5]) + ", ..." * (len(names) > 5)
        yield f"{who} used the GPU{f': {listed}' * bool(names)}."


def throttling(tallies: Mapping[str, Tally], seconds: float) -> tuple[float, tuple[str, ...]]:
    """The percent of the time in which the clocks were held down, and by what.

    The counters move in steps of about 0.1 s, so one that has not moved leaves it to the samples.
    """
    reasons = tallies.get("clock_reasons", NO_TALLY)
    rises = {cause: tallies.get(name, NO_TALLY).change for cause, (name, _) in CAUSES.items()}
    counted = {cause: rise for cause, rise in rises.items() if rise > 0}
    causes, sampled = dict.fromkeys(counted), 0.0
    for flags, duration in reasons.seconds_by_flags.items():
        active = [cause for cause, (_, bits) in CAUSES.items() if flags & bits]
        if flags & (SLOWDOWN | HEAT | BRAKE) == SLOWDOWN:
            active.append("a hardware slowdown")
        if duration and active:
            causes |= dict.fromkeys(active)
            sampled += duration / reasons.seconds if counted.keys().isdisjoint(active) else 0
    # No sign of it is good news only if all the time was seen, by the counters or the samples.
    if not (causes or all(rise == 0 for rise in rises.values()) or reasons.seconds > 0.9 * seconds):
        return nan, ()
    return min(100.0, 100 * (sum(counted.values()) / (seconds or 1) + sampled)), tuple(causes)


def _is_cool(tallies: Mapping[str, Tally]) -> bool:
    die, memory, reasons = (
        tallies.get(name, NO_TALLY)
        for name in ("temperature", "memory_temperature", "clock_reasons")
    )
    return die.peak < COOL and not (memory.peak >= COOL or reasons.share_with(HARDWARE_HEAT) > 0)
