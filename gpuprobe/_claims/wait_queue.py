"""The lines in which claims wait. A place in a line is one lock.

    offset in a row:  | millisecond of arrival, 30 bits | cell, 8 bits |

So one question to the kernel tells whether anybody came earlier, however long the line is. The
lock's length is the second at which the waiter last looked, so that a stopped one is passed over.
The time is the wall clock's, which all namespaces share. A step in it only upsets the order.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator

from .range_locks import ROW, RangeLocks, start_of

_CELL = 1 << 8
# The count wraps after 255 s, so a suspended waiter looks alive for 3 s in every 255.
_BEATS = _CELL - 1
_MOST_MISSED_BEATS = 2
_DAY = 86_400_000  # Milliseconds.
_LAP = ROW // _CELL  # Arrivals come round again after 12 days.


class Waiter:
    """One claim's places in the lines."""

    def __init__(self) -> None:
        self.arrival = _now()
        self._beats: dict[str, int] = {}  # By row that it stands in.

    def stand_in(self, locks: RangeLocks, rows: Iterable[str]) -> None:
        """Shows that it is alive in the lines for these rows, and leaves the others."""
        self.arrival = max(self.arrival, _now() - _DAY)
        before, self._beats = self._beats, dict.fromkeys(rows, _beat())
        for row in before.keys() - self._beats.keys():
            locks.unlock(_line(row), _line(row) + ROW)
        for row, beat in self._beats.items() - before.items():
            start = _line(row) + self.arrival * _CELL % ROW
            locks.relock(start, start + beat + 1, within=(_line(row), _line(row) + ROW))

    def ahead(self, locks: RangeLocks, row: str) -> Iterator[int]:
        """The arrival of each live waiter that came earlier."""
        return _arrivals(locks, row, self.arrival - 2 * _DAY, self.arrival)


def _arrivals(locks: RangeLocks, row: str, start: int, end: int) -> Iterator[int]:
    """Those of the live waiters that came from `start` until `end`, in no order."""
    for lap in range(start - start % _LAP, end, _LAP):
        first, last = (_line(row) + min(max(each - lap, 0), _LAP) * _CELL for each in (start, end))
        for offset, length in locks.scan(first, last, _CELL):
            if (_beat() - (length - 1)) % _BEATS <= _MOST_MISSED_BEATS:
                yield lap + offset % ROW // _CELL


def _line(row: str) -> int:
    return start_of(f"line for {row}")


def _now() -> int:
    return time.time_ns() // 1_000_000


def _beat() -> int:
    return _now() // 1000 % _BEATS
