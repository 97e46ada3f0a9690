"""Deadlines, and waiting in a thread (steps.py) or on an asyncio loop (loop.py).

Only what `import gpuprobe` needs is here.
"""

from .._core import awake_now, check_seconds

ENDLESS = float("inf")


class NotYet(Exception):
    """Raised in place of waiting, for an event loop. Ask again soon."""


class Deadline:
    """The time for all of one call's waits. Its clock stops while the process is suspended."""

    def __init__(self, timeout: float | None) -> None:
        self.timeout = ENDLESS if timeout is None else check_seconds("timeout", timeout)
        self.began = awake_now()
        self.end = self.began + self.timeout

    @property
    def is_endless(self) -> bool:
        return self.timeout == ENDLESS

    def left(self) -> float:
        return max(0.0, self.end - awake_now())
