"""Work that waits, written once for threads and for asyncio.

It is a generator that yields what it would wait for: a batch of the workers' jobs, or None to
sleep, and for how many seconds at most. `run` does the waiting here, and loop.py on a loop.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

from .. import _core
from . import NotYet

T = TypeVar("T")
Steps: TypeAlias = Generator[tuple["_core._Batch | None", float], None, T]


def run(steps: Steps[T]) -> T:
    try:
        while True:
            batch, seconds = next(steps)
            if batch is None:
                time.sleep(seconds)
                continue
            try:
                batch.wait(seconds)
            finally:
                batch.withdraw()
    except StopIteration as stop:
        result: T = stop.value
        return result


def run_and_tidy(steps: Steps[T]) -> T:
    """For a wait before a job, which may fork: Python warns of a fork beside a thread."""
    try:
        return run(steps)
    finally:
        _core.dismiss_idle_threads()


def finding(find: Callable[[], T]) -> Steps[T]:
    """Listing the GPUs is rare, so a caller that may not block simply asks again."""
    while True:
        try:
            return find()
        except NotYet:
            pass
        yield None, 0.002
