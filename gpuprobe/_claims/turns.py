"""Turns among the like claims of one asyncio loop, so that a burst costs each of them the same."""

from __future__ import annotations

import asyncio
import bisect
import itertools
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from .._core import awake_now
from .._devices.device import Device
from .._waiting import Deadline
from .request import Request

# In seconds.
_LONGEST_SLEEP = 3600  # Not every loop takes an endless one.
_COMPARE_EVERY = 0.1
_CHECK_EVERY = 0.1

_CHECKS_UNTIL_STUCK = 2  # After only one, the program itself may have held up the loop.


class Turns:
    """Admits one task at a time, in order. The loop runs its other work in between."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[asyncio.Future[bool], Deadline]] = deque()
        self._is_taken = False
        self._timer: asyncio.TimerHandle | None = None
        self._checks = 0  # Since the present turn began.

    @asynccontextmanager
    async def turn(self, deadline: Deadline) -> AsyncIterator[None]:
        """Past the deadline, it does not wait for a task that a silent driver holds up."""
        loop = asyncio.get_running_loop()
        has_turn: asyncio.Future[bool] = loop.create_future()
        self._waiting.append((has_turn, deadline))
        if not self._is_taken:
            self._pass_on()
        elif not self._timer:
            self._timer = loop.call_later(_CHECK_EVERY, self._check)
        try:
            await has_turn
            yield
        finally:
            has_turn.cancel()
            if not has_turn.cancelled() and has_turn.result():
                self._pass_on()

    def _pass_on(self) -> None:
        self._is_taken, self._checks = False, 0
        while self._waiting and not self._is_taken:
            has_turn, _ = self._waiting.popleft()
            if not has_turn.done():
                has_turn.set_result(True)
                self._is_taken = True

    def _check(self) -> None:
        self._timer, self._checks = None, self._checks + 1
        if self._checks > _CHECKS_UNTIL_STUCK:
            for has_turn, deadline in self._waiting:
                if not (has_turn.done() or deadline.left()):
                    has_turn.set_result(False)
            self._waiting = deque(each for each in self._waiting if not each[0].done())
        if self._waiting:
            self._timer = asyncio.get_running_loop().call_later(_CHECK_EVERY, self._check)


class Peers:
    """A loop's claims that differ at most in their size and their timeout.

    Of those that wait, only two look. The oldest keeps their place in the host's line. The smallest
    fits if any does, and may be what a holder needs before it can end.
    """

    def __init__(self) -> None:
        self.looks, self.endings = Turns(), Turns()
        self._rooms: dict[Device, int] = {}
        self._compared_at = 0.0  # When a claim last looked at more than one device.
        self._numbers = itertools.count()
        self._by_age: list[int] = []
        self._by_size: list[tuple[int, int]] = []
        self._wakeups: dict[int, asyncio.Event] = {}

    def note_rooms(self, rooms: dict[Device, int]) -> None:
        self._rooms |= rooms
        if len(rooms) > 1:
            self._compared_at = awake_now()

    def roomiest(self, began: float) -> Device | None:
        """The best device for a claim, if its peers have compared them lately, since it began."""
        if self._compared_at < max(began, awake_now() - _COMPARE_EVERY):
            return None
        best = max(self._rooms, key=self._rooms.__getitem__)
        return best if self._rooms[best] else None

    @contextmanager
    def waiting(self, request: Request) -> Iterator[int]:
        """Counts a claim among those that wait, and gives its number."""
        number = next(self._numbers)
        entry = _size(request), number
        before = self.lookers()
        self._by_age.append(number)
        bisect.insort(self._by_size, entry)
        self._wakeups[number] = asyncio.Event()
        self._wake(before - self.lookers())  # So that it frees its descriptor.
        try:
            yield number
        finally:
            before = self.lookers()
            del self._by_age[bisect.bisect_left(self._by_age, number)]
            del self._by_size[bisect.bisect_left(self._by_size, entry)]
            del self._wakeups[number]
            self._wake(self.lookers() - before)

    def lookers(self) -> set[int]:
        return {self._by_age[0], self._by_size[0][1]} if self._by_age else set()

    async def sleep(self, number: int, seconds: float) -> None:
        """It ends early if that claim becomes one of the lookers, or ceases to be."""
        wakeup = self._wakeups[number]
        wakeup.clear()
        timer = asyncio.get_running_loop().call_later(min(seconds, _LONGEST_SLEEP), wakeup.set)
        try:
            await wakeup.wait()
        finally:
            timer.cancel()

    def _wake(self, numbers: set[int]) -> None:
        for number in numbers:
            self._wakeups[number].set()


def peers_of(request: Request) -> Peers:
    """They last while some claim refers to them."""
    # Percentages are ordered among themselves, but not against bytes.
    is_percent = _size(request) != request.needed_of(0)
    kind = request.count, request.is_shared, request.nvlink, request.free is None, is_percent
    key = asyncio.get_running_loop(), kind, repr(request.devices)
    return _peers.get(key) or _peers.setdefault(key, Peers())


def _size(request: Request) -> int:
    return request.needed_of(total=1 << 40)


_peers: weakref.WeakValueDictionary[object, Peers] = weakref.WeakValueDictionary()
