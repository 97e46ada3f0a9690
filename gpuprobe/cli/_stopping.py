"""Lets a command that has no end of its own finish its work when it is told to stop."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# `timeout` sends its signal twice at once. One that comes this many seconds later is impatience.
_GRACE = 1.5


class Stop:
    def __init__(self) -> None:
        self._asked_at: float | None = None  # Not an Event: a handler must take no lock.

    def wait(self, or_until: Callable[[], bool] = lambda: False) -> None:
        while self._asked_at is None and not or_until():
            time.sleep(0.05)

    def ask(self, number: int, frame: object) -> None:
        if self._asked_at is None:
            self._asked_at = time.monotonic()
        elif time.monotonic() - self._asked_at > _GRACE:
            raise KeyboardInterrupt


@contextmanager
def until_stopped() -> Iterator[Stop]:
    """Takes SIGINT, SIGTERM and, except under nohup, SIGHUP as a request to stop."""
    stop, numbers = Stop(), [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, stop.ask) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
