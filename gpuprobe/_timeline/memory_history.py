"""One GPU's memory over a whole run, in a bounded number of points."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from statistics import fmean, median
from typing import NamedTuple

from .._secrets import without_url_secrets
from .reading import Json

_MOST_POINTS = 256
_FIRST_WIDTH = 0.005  # Seconds.
_LAST_SPANS, _MOST_NAMES = 16, 20


class Point(NamedTuple):
    """The extremes of a stretch, in bytes. Each is None where it was not known."""

    time: float
    tensors: float | None = None  # These three are the least.
    outside_torch: float | None = None
    room: float | None = None  # What the tensors could still have grown by.
    others: float | None = None  # The most.

    def joined(self, later: Point) -> Point:
        return Point(
            self.time,
            _of(min, self.tensors, later.tensors),
            _of(min, self.outside_torch, later.outside_torch),
            _of(min, self.room, later.room),
            _of(max, self.others, later.others),
        )


def _of(how: Callable[[float, float], float], a: float | None, b: float | None) -> float | None:
    return b if a is None else a if b is None else how(a, b)


class MemoryHistory:
    """When it is full, each point comes to stand for twice the time."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._width = _FIRST_WIDTH
        self._at_start: dict[str, float] = {}
        self._changes: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_LAST_SPANS))

    def add(self, point: Point) -> None:
        if self.points and point.time // self._width <= self.points[-1].time // self._width:
            self.points[-1] = self.points[-1].joined(point)
        elif self.points and point[1:] == self.points[-1][1:] and point.room is not None:
            pass  # So that a long wait does not cost the steps their detail.
        elif len(self.points) < _MOST_POINTS:
            self.points.append(point)
        else:
            points, self.points, self._width = [*self.points, point], [], 2 * self._width
            for each in points:
                self.add(each)

    def add_span_end(self, time: float, name: str, is_start: bool, tensors: float) -> None:
        """One of a span's two ends."""
        self.add(Point(time, tensors))
        if is_start:
            self._at_start[name] = tensors
        elif name in self._at_start:
            change = tensors - self._at_start.pop(name)
            if name in self._changes or len(self._changes) < 1000:
                self._changes[name].append(change)

    def forget_open_spans(self) -> None:
        """For when some ends will go unseen."""
        self._at_start.clear()

    def to_dict(self) -> Json:
        """`left` is by name: what its last spans have added to the tensors.

        That is the mean, the amount if nearly each added the same, and how many they are.
        """
        left = sorted(((fmean(each), name) for name, each in self._changes.items()), reverse=True)
        return {
            "points": [(round(point.time, 4), *point[1:]) for point in self.points],
            "left": {
                without_url_secrets(name): (
                    mean,
                    _usual(self._changes[name]),
                    len(self._changes[name]),
                )
                for mean, name in left[:_MOST_NAMES]
                if mean > 0
            },
        }


def _usual(changes: deque[float]) -> float:
    middle = median(changes)
    alike = sum(abs(each - middle) < middle / 4 for each in changes)
    return middle if alike >= 0.75 * len(changes) else 0
