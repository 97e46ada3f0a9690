"""Who holds each device, and who waits for it.

No lock guards the ledger. A claim posts its holds and only then reads the others', so of two that
race, at least one sees the other and steps back.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from . import notices
from .board import Board
from .line import Waiter
from .pids import pid_namespace
from .places import Place

# Under `gpuprobe run`: the tokens of the claims that this process runs inside, with commas.
INSIDE_VARIABLE = "GPUPROBE_INSIDE_CLAIMS"


class Hold(NamedTuple):
    """One claim's hold on one device. Any user can post one, so it is only their word."""

    token: int
    booked: int  # Bytes, or 0 for the whole device.
    baseline: int  # What the holder had on the device before it booked; LARGEST if unknown.
    pid: int
    pid_namespace: int
    uid: int


def read_holds(board: Board, rows: Iterable[str]) -> Iterator[Hold]:
    return (Hold(*each) for row in rows for each in notices.read(board, row, len(Hold._fields)))


class Ledger:
    """One claim's entries, and its view of the others'."""

    def __init__(self) -> None:
        self.board = Board(create=True)
        self.token = notices.random_number()
        self._waiter = Waiter()
        words = os.environ.get(INSIDE_VARIABLE, "").split(",")
        self.inside = {int(word) for word in words if word.isdecimal() and len(word) < 20}

    def follow_folder(self) -> None:
        """For a waiter: moves to the new folder if a cleaner has removed the old."""
        if not self.board.is_current():
            self.wait_for(())
            self.board.close()
            self.board = Board(create=True)

    def bookings(self, place: Place) -> list[Hold] | None:
        """The bookings of the device, or None if a claim leaves none of it to share."""
        found: list[Hold] = []
        for row in place.rivals:
            for hold in self._holds(row):
                if not hold.booked or row not in place.rows:
                    return None
                found.append(hold)
        return found

    def is_held(self, place: Place) -> bool:
        if self.inside:
            return any(hold for row in place.rivals for hold in self._holds(row))
        return any(notices.has_any(self.board, row) for row in place.rivals)

    def is_booked_for_us(self, place: Place) -> bool:
        """Whether a claim that we run inside, and which therefore outlasts us, has a booking."""
        holds = read_holds(self.board, place.rivals) if self.inside else ()
        return any(hold.booked and hold.token in self.inside for hold in holds)

    def hold(self, baselines: Mapping[Place, int], booked: int) -> bool:
        """False if some device has no room for another notice."""
        rows = {row: baseline for place, baseline in baselines.items() for row in place.rows}
        who = os.getpid(), pid_namespace(), os.geteuid()
        return all(
            notices.post(self.board, row, Hold(self.token, booked, baseline, *who))
            for row, baseline in rows.items()
        )

    def let_go(self, places: Iterable[Place]) -> None:
        for place in places:
            for row in place.rows:
                notices.take_down(self.board, row)

    def count_ahead(self, place: Place, most: int) -> int:
        """How many earlier claims wait for the device."""
        waiters = (each for row in place.rivals for each in self._waiter.ahead(self.board, row))
        return len([*islice(waiters, most)])

    def wait_for(self, places: Iterable[Place]) -> None:
        """Stands in the lines of these devices, and leaves the others."""
        self._waiter.stand_in(self.board, (row for place in places for row in place.rows))

    def _holds(self, row: str) -> Iterator[Hold]:
        """A device that `gpuprobe run` holds whole is its command's to share out."""
        holds = read_holds(self.board, [row])
        return (hold for hold in holds if hold.booked or hold.token not in self.inside)
