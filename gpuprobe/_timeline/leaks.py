"""Whether the low point of a job's memory between its steps keeps rising."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt
from statistics import linear_regression
from typing import NamedTuple

from .memory_history import Point
from .reading import Json

# Of the steps, the last so many are looked at: never the first, which warm up.
_SHARES = (2 / 3, 1 / 3, 1 / 6)
_PARTS = 8
_LEAST_GROWTH = 16 << 20  # Bytes.
_LEAST_SIGMAS = 5


class Leak(NamedTuple):
    part: str  # A field of Point.
    step: str  # The name of the spans that are taken for steps.
    span: str | None  # The innermost that leaves it behind, if that shows.
    per_step: float
    per_second: float
    grown: float  # Since it was first seen to rise.
    room: float | None


def find_leak(history: Json, spans: Sequence[Json], least_steps: int = 16) -> Leak | None:
    """`history` is a MemoryHistory's, and `spans` are a record's totals."""
    points = [Point(*each) for each in history["points"]]
    repeated = [each for each in spans if each["count"] >= least_steps and each["ends"]]
    # The span that takes most of the time is the whole step, or else goes with it.
    step = max(repeated, key=lambda each: each["seconds"], default=None)
    if not step:
        return None
    end = step["ends"][-1]
    period = (end - step["first"]) / step["count"]
    for share in _SHARES:
        steps = share * step["count"]
        for part in ("tensors", "outside_torch") if steps >= least_steps else ():
            lows = _lows(points, part, end - steps * period, end, min(_PARTS, int(steps)))
            if per_second := _steady_rise(lows):
                per_step = per_second * period
                rooms = [each.room for each in points if each.time > lows[-1][0] - period]
                return Leak(
                    part,
                    step["name"],
                    _span_of(history, spans, per_step * step["count"])
                    if part == "tensors"
                    else None,
                    per_step,
                    per_second,
                    per_step * steps,
                    min((room for room in rooms if room is not None), default=None),
                )
    return None


def _lows(
    points: list[Point], part: str, start: float, end: float, count: int
) -> list[tuple[float, float]]:
    """The time and the value of the lowest point in each equal part of that time."""
    lows: dict[int, tuple[float, float]] = {}
    for point in points:
        if start <= point.time < end and (value := getattr(point, part)) is not None:
            number = int(count * (point.time - start) / (end - start))
            if number not in lows or value < lows[number][1]:
                lows[number] = point.time, value
    return [*lows.values()] if len(lows) >= count - 2 else []


def _steady_rise(lows: list[tuple[float, float]]) -> float | None:
    """Bytes a second. A jump or two is no rise, and nor is one that has slowed or stopped."""
    if len(lows) < 6 or lows[-1][1] - lows[0][1] < _LEAST_GROWTH:
        return None

    def slope_of(part: list[tuple[float, float]]) -> float:
        return linear_regression(*zip(*part, strict=True)).slope

    times, values = zip(*lows, strict=True)
    slope, intercept = linear_regression(times, values)
    middle, half = sum(times) / len(times), len(lows) // 2
    scatter = sum((value - slope * time - intercept) ** 2 for time, value in lows) / (len(lows) - 2)
    error = sqrt(scatter / sum((time - middle) ** 2 for time in times))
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
    """One that leaves far more, such as a forward pass, has most of it freed by the next."""
    fitting = [
        each
        for each in spans
        if 0.6 * grown < history["left"].get(each["name"], 0) * each["count"] < 1.5 * grown
    ]
    return min(fitting, key=lambda each: each["seconds"])["name"] if fitting else None
