"""Whether the low point of a job's memory between its steps keeps rising."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from math import inf, sqrt
from statistics import linear_regression
from typing import NamedTuple

from .memory_history import Point
from .reading import Json

# Of the steps, the last so many are looked at: never the first, which warm up.
_SHARES = (2 / 3, 1 / 3, 1 / 6, 1 / 12)
_PARTS = 8
_LEAST_GROWTH = 16 << 20  # Bytes.
_LEAST_SIGMAS = 5

Lows = list[tuple[float, float]]  # Each is a step's number and bytes.


class Leak(NamedTuple):
    part: str  # A field of Point.
    step: str  # The name of the spans that are taken for steps.
    span: str | None  # The innermost that leaves it behind, if that shows.
    per_step: float
    step_seconds: float  # From one step to the next.
    grown: float
    room: float | None


class _Steps:
    """The spans of one name, as a clock."""

    def __init__(self, totals: Json) -> None:
        self.name, self.count = totals["name"], totals["count"]
        every, times = totals["some_ends"]
        last = enumerate(totals["ends"], self.count - len(totals["ends"]) + 1)
        known = {0: totals["first"], **{every * n: t for n, t in enumerate(times, 1)}, **dict(last)}
        self._numbers, self._times = zip(*sorted(known.items()), strict=True)

    def done_by(self, time: float) -> float:
        at = bisect_right(self._times, time)
        if not 0 < at < len(self._times):
            return float(self.count if at else -1)
        share = (time - self._times[at - 1]) / (self._times[at] - self._times[at - 1])
        return float(self._numbers[at - 1] + share * (self._numbers[at] - self._numbers[at - 1]))

    def seconds_each(self, since: float) -> float:
        """From that step on, with the pauses between them."""
        at = min(bisect_right(self._numbers, since), len(self._numbers) - 2)
        return float((self._times[-1] - self._times[at]) / (self.count - self._numbers[at]))


def find_leak(history: Json, spans: Sequence[Json], ran_out_at: float = inf) -> Leak | None:
    """`history` is a MemoryHistory's, and `spans` are a record's totals.

    Running out ends a job early, and is a sign itself, so then fewer steps will do.
    """
    least_steps = 16 if ran_out_at == inf else 4
    points = [Point(*each) for each in history["points"] if each[0] <= ran_out_at]
    repeated = [each for each in spans if each["count"] * _SHARES[0] >= least_steps]
    most = max((each["seconds"] for each in repeated), default=0)
    # Of those that take most of the time, the shortest is the step: an epoch is made of them.
    whole = [each for each in repeated if each["seconds"] >= 0.7 * most]
    for steps in map(
        _Steps, sorted(whole, key=lambda each: (-each["count"], -each["seconds"]))[:3]
    ):
        done = steps.done_by(ran_out_at)
        _, each_time, seen = history["left"].get(steps.name, (0, 0, 0))
        for part in ("tensors", "outside_torch"):
            values = [
                (steps.done_by(p.time), v) for p in points if (v := getattr(p, part)) is not None
            ]
            shares = (share for share in _SHARES if share * done >= least_steps)
            rises = (rise for share in shares if (rise := _rise(values, done * (1 - share), done)))
            per_step, grown = next(rises, (0, 0))
            is_latest = part == "tensors" and done >= steps.count - 1
            if is_latest and each_time and (per_step or ran_out_at < inf):
                per_step, grown = each_time, max(grown, each_time * seen)
            if per_step:
                rooms = (p.room for p in points[-8:] if p.room is not None)
                span = _span_of(history, spans, per_step * steps.count) if is_latest else None
                seconds = steps.seconds_each(done / 3)
                return Leak(
                    part, steps.name, span, per_step, seconds, grown, min(rooms, default=None)
                )
    return None


def _rise(values: Lows, start: float, end: float) -> tuple[float, float] | None:
    """Bytes for each step, and in all, if the low point rises steadily between those steps."""
    width = (end - start) / _PARTS
    parts: dict[int, tuple[float, float]] = {}
    for step, value in values:
        number = int((step - start) // width) if step < end else _PARTS
        if step >= 0 and (number not in parts or value < parts[number][1]):
            parts[number] = step, value
    lows = [low for number, low in parts.items() if 0 <= number < _PARTS]
    if not (slope := _steady_slope(lows)):
        return None
    # What is freed afterwards is no leak, and nor is what was reached and freed before.
    earlier = [value for number, (_, value) in parts.items() if number < 0]
    middle = (lows[0][1] + lows[-1][1]) / 2
    if parts.get(_PARTS, lows[-1])[1] < middle or max(earlier[1:], default=0) > middle:
        return None
    return slope, lows[-1][1] + slope * (end - lows[-1][0]) - min([lows[0][1], *earlier[1:]])


def _steady_slope(lows: Lows) -> float | None:
    """A jump or two is no rise, and nor is one that has slowed or stopped."""
    if len(lows) < _PARTS - 2 or lows[-1][1] - lows[0][1] < _LEAST_GROWTH:
        return None

    def slope_of(part: Lows) -> float:
        return linear_regression(*zip(*part, strict=True)).slope

    steps, values = zip(*lows, strict=True)
    slope, intercept = linear_regression(steps, values)
    middle, half = sum(steps) / len(steps), len(lows) // 2
    scatter = sum((value - slope * step - intercept) ** 2 for step, value in lows) / (len(lows) - 2)
    error = sqrt(scatter / sum((step - middle) ** 2 for step in steps))
    usual = (values[-1] - values[0]) / (len(lows) - 1)
    rises = [later - earlier > usual / 4 for earlier, later in pairwise(values)]
    is_steady = (
        slope > _LEAST_SIGMAS * error
        and rises.count(False) <= 2
        and any(rises[-2:])
        and slope_of(lows[:half]) > slope / 4
        and slope_of(lows[half:]) > slope * 0.6
    )
    return slope if is_steady else None


def _span_of(history: Json, spans: Sequence[Json], grown: float) -> str | None:
    """One that leaves more, such as a forward pass, has most of it freed by the next."""
    errors = [
        (round(error / 0.08), each["seconds"], each["name"])
        for each in spans
        if (left := history["left"].get(each["name"]))
        if (error := abs((left[1] or left[0]) * each["count"] / grown - 1)) < 0.4
    ]
    return str(min(errors)[2]) if errors else None
