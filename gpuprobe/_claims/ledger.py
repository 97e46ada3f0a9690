"""Who holds each device, and who waits for it.

No lock guards the ledger. A claim posts its holds and only then reads the others', so of two that
race, at least one sees the other and steps back.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from .. import _core
from . import lock_records
from .pids import pid_namespace
from .places import Place
from .range_locks import RangeLocks, no_fork
from .wait_queue import Waiter

# Under `gpuprobe run`: the tokens of the claims that this process runs inside, with commas.
INSIDE_VARIABLE = "GPUPROBE_INSIDE_CLAIMS"
# A claim for more than one device stands in this row's line too. A holder of release 9db1d55 passes
# only the waiters that it finds there, and would otherwise wait for one that waits for it.
_SEVERAL = "several devices"
_WATCHING = "watching "

_bookers: set[Ledger] = set()  # Those of this process that have posted a booking.


class Hold(NamedTuple):
    """One claim's hold on one device. Any user can post one, so it is only their word."""

    token: int
    booked: int  # Bytes, or 0 for the whole device.
    baseline: int  # What the holder had on the device before it booked; LARGEST if unknown.
    pid: int
    pid_namespace: int
    uid: int
    unused: int = 0  # Older releases take a record without this field for one that has ended.


def read_holds(locks: RangeLocks, rows: Iterable[str]) -> Iterator[Hold]:
    return (
        Hold(*each) for row in rows for each in lock_records.read(locks, row, len(Hold._fields))
    )


class Ledger:
    """One claim's entries, and its view of the others'."""

    def __init__(self, path: str | None = None) -> None:
        self.locks = RangeLocks(create=True, path=path)
        self.token = lock_records.random_number()
        self._waiter = Waiter()
        words = os.environ.get(INSIDE_VARIABLE, "").split(",")
        self.inside = {int(word) for word in words if word.isdecimal() and len(word) < 20}
        self._posted: dict[str, tuple[int, Hold]] = {}  # By row: the slot, and what it says.

    def close(self) -> None:
        with no_fork:
            _bookers.discard(self)
            self.locks.close()

    def close_folder(self) -> None:
        """Leaves the lines and frees the descriptor, until `follow_folder`."""
        self.wait_for(())
        self.locks.close()

    def follow_folder(self) -> None:
        """For a waiter: moves to the new folder if a cleaner has removed the old."""
        if not self.locks.is_current():
            self.close_folder()
            self.locks = RangeLocks(create=True)

    def bookings(self, place: Place) -> list[Hold] | None:
        """The bookings of the device, or None if a claim leaves none of it to share."""
        found: list[Hold] = []
        for row in place.conflicts:
            for hold in self._holds(row):
                if not hold.booked or row not in place.rows:
                    return None
                found.append(hold)
        return found

    def is_held(self, place: Place) -> bool:
        if self.inside:
            return any(hold for row in place.conflicts for hold in self._holds(row))
        return any(lock_records.has_any(self.locks, row) for row in place.conflicts)

    def booked_for_us(self, place: Place) -> int:
        """The bytes booked by the claims that we run inside, and which therefore outlast us."""
        holds = read_holds(self.locks, place.conflicts) if self.inside else ()
        return sum(hold.booked for hold in holds if hold.token in self.inside)

    def hold(self, sizes: Mapping[Place, tuple[int, int]], asked_at: float = 0) -> bool:
        """Posts what is booked, and the baseline. False if a device has no room for a record.

        No baseline was read before `asked_at`.
        """
        rows = {row: size for place, size in sizes.items() for row in place.rows}
        who = os.getpid(), pid_namespace(), os.geteuid()
        with no_fork:
            for row, (booked, baseline) in rows.items():
                if booked:
                    _bookers.add(self)
                hold = Hold(self.token, booked, baseline, *who)
                if (slot := lock_records.post(self.locks, row, hold)) is None:
                    return False
                self._posted[row] = slot, hold
        return True

    def let_go(self) -> None:
        with no_fork:
            # Not `while`: in Python 3.12 and 3.13, Ctrl-C at its turn can bypass the `with`.
            for row in list(reversed(self._posted)):
                del self._posted[row]
                lock_records.take_down(self.locks, row)

    def name_holder(self, pid: int) -> None:
        with no_fork:
            for row in self._posted:
                self._amend(row, "pid", pid)

    def has_siblings(self, place: Place) -> bool:
        """Whether this booking, and another of this process, are both on the device."""
        with no_fork:
            return self in _bookers and self.locks.is_open and bool(self._siblings(place.rows[0]))

    def leave_behind(self, place: Place, usage: int) -> None:
        """Keeps what this booking has allocated, of the process's `usage`, from filling others."""
        row = place.rows[0]
        with no_fork:
            booked, baseline = self._size(place)
            is_known = lock_records.LARGEST not in (usage, baseline)
            left = min(usage - baseline, booked) if is_known else booked
            for sibling in self._siblings(row) if left > 0 else ():
                sibling._exclude(row, left)

    def count_ahead(self, place: Place, most: int) -> int:
        """How many earlier claims wait for the device."""
        lines = (self._waiter.ahead(self.locks, row) for row in place.conflicts)
        return len([*islice(chain.from_iterable(lines), most)])

    def is_of_a_holder(self, machine: Iterable[Place]) -> bool:
        """Whether this process, or one that it descends from, holds a claim on any of these."""
        holds = [*read_holds(self.locks, {row for place in machine for row in place.rows})]
        family, namespace = _core.lineage(os.getpid()) if holds else (), pid_namespace()
        return any(
            hold.token in self.inside or (hold.pid in family and hold.pid_namespace == namespace)
            for hold in holds
        )

    def count_watchers(self, place: Place, most: int) -> int:
        """How many earlier claims watch the device."""
        return len([*islice(self._waiter.ahead(self.locks, _WATCHING + place.rows[0]), most)])

    def wait_for(
        self, places: Iterable[Place], count: int = 1, watched: Iterable[Place] = ()
    ) -> None:
        """Stands in the lines of these devices, for `count` of them, and leaves the others.

        Watching a device keeps nobody off it. It only tells later watchers to look less often.
        """
        rows = [row for place in places for row in place.rows]
        rows += [_SEVERAL] if rows and count > 1 else []
        self._waiter.stand_in(self.locks, rows + [_WATCHING + place.rows[0] for place in watched])

    def _size(self, place: Place) -> tuple[int, int]:
        """What this claim has booked, and its baseline."""
        hold = self._posted[place.rows[0]][1]
        return hold.booked, hold.baseline

    def _exclude(self, row: str, left: int) -> None:
        """Keeps so many bytes, which an ended booking has left, from filling this one."""
        self._amend(row, "baseline", self._posted[row][1].baseline + left)

    def _siblings(self, row: str) -> list[Ledger]:
        # A forked child has its parent's ledgers, but not their locks.
        others = (each for each in _bookers if each is not self and each.locks.is_open)
        return [each for each in others if row in each._posted]

    def _amend(self, row: str, field: str, number: int) -> None:
        slot, hold = self._posted[row]
        number = min(number, lock_records.LARGEST)
        lock_records.write(self.locks, slot, Hold._fields.index(field), number)
        self._posted[row] = slot, hold._replace(**{field: number})

    def _holds(self, row: str) -> Iterator[Hold]:
        """A device that `gpuprobe run` holds whole is its command's to share out."""
        holds = read_holds(self.locks, [row])
        return (hold for hold in holds if hold.booked or hold.token not in self.inside)
