"""One record on each device for all the bookings that a process's tasks make.

A row has 4,096 slots, and the kernel walks all of a folder's locks at every call. So with a record
each, a server's bookings would be limited in number, and cost the cube of it. To other claims, of
any release, the joint record is one booking that grows and shrinks.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from .._core import awake_now
from .ledger import Hold, Ledger
from .lock_records import LARGEST
from .places import Place
from .range_locks import no_fork

_records: dict[tuple[int, int, Place], _JointRecord] = {}  # By the folder's device and inode.


class JointLedger(Ledger):
    """The ledger of a booking that is part of the joint records. It needs no descriptor to hold."""

    def __init__(self) -> None:
        super().__init__()
        self._joined: dict[Place, _JointRecord] = {}

    def close(self) -> None:
        try:
            self.let_go()
        finally:
            super().close()

    def hold(self, sizes: Mapping[Place, tuple[int, int]], asked_at: float = 0) -> bool:
        folder = os.fstat(self.locks.descriptor)
        with no_fork:
            for place, (booked, baseline) in sizes.items():
                key = folder.st_dev, folder.st_ino, place
                if key not in _records or not _records[key].locks.is_open:  # As after a fork.
                    _records[key] = _JointRecord(key, self.locks.path)
                record = self._joined[place] = _records[key]
                if not record.add(self, booked, baseline, asked_at):
                    self.let_go()  # Before another thread joins a record that was not posted.
                    return False
        return True

    def let_go(self) -> None:
        with no_fork:
            for place, record in [*self._joined.items()]:
                record.remove(self)
                del self._joined[place]

    def has_siblings(self, place: Place) -> bool:
        with no_fork:
            record = self._joined[place]
            return record.locks.is_open and (len(record.parts) > 1 or record.has_siblings(place))

    def _size(self, place: Place) -> tuple[int, int]:
        record = self._joined[place]
        booked, baseline = record.parts[self]
        return booked, max(baseline, record._size(place)[1])

    def _holds(self, row: str) -> Iterator[Hold]:
        """Less our own part, which the kernel shows since another descriptor has it."""
        ours = {each.token: each.parts[self][0] for each in self._joined.values()}
        for hold in super()._holds(row):
            if hold.token not in ours:
                yield hold
            elif (rest := hold.booked - ours[hold.token]) > 0:
                yield hold._replace(booked=rest)


class _JointRecord(Ledger):
    """Its booking is the sum of its `parts`, which are each a size and a baseline."""

    def __init__(self, key: tuple[int, int, Place], path: str) -> None:
        super().__init__(path)
        self.parts: dict[JointLedger, tuple[int, int]] = {}
        self._key, self._place = key, key[-1]
        self._excluded_at = 0.0

    def add(self, part: JointLedger, booked: int, usage: int, asked_at: float) -> bool:
        """`usage` is what the process had on the device at `asked_at`, or later."""
        if not self.parts:
            self.parts[part] = booked, usage
            return self.hold({self._place: (booked, usage)})
        total, baseline = self._size(self._place)
        # What the process has beyond the earlier parts must not fill the new one.
        baseline = LARGEST if usage == LARGEST else max(baseline, usage - total)
        if self._excluded_at < asked_at:
            # Memory that was left behind and has been freed, or it would cost room for ever.
            baseline = min(baseline, usage)
        for row in self._place.rows:
            self._amend(row, "baseline", baseline)  # First, so that no reader finds too much room.
            self._amend(row, "booked", total + booked)
        self.parts[part] = booked, usage
        return True

    def remove(self, part: JointLedger) -> None:
        booked, _ = self.parts.pop(part, (0, 0))
        if not self.parts:
            self.close()
            if _records.get(self._key) is self:
                del _records[self._key]
        elif self.locks.is_open:
            for row, (_, hold) in self._posted.items():
                self._amend(row, "booked", hold.booked - booked)

    def _exclude(self, row: str, left: int) -> None:
        self._excluded_at = awake_now()
        super()._exclude(row, left)
