"""Does the waiting of `steps` on an asyncio loop."""

from __future__ import annotations

import asyncio
import socket
import weakref
from contextlib import suppress
from typing import TypeVar

from .. import _core
from .steps import Steps

T = TypeVar("T")


async def run_on_loop(steps: Steps[T]) -> T:
    while True:
        try:
            batch, seconds = next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result
        if batch is None:
            await asyncio.sleep(seconds)
            continue
        loop = asyncio.get_running_loop()
        if loop not in _wakers:
            _wakers[loop] = _Waker()
        try:
            await _wakers[loop].wait(loop, batch, seconds)
        finally:
            batch.withdraw()


class _Waker:
    """One socket pair for each loop. A worker that ends a batch writes a byte to it."""

    def __init__(self) -> None:
        self._reader, writer = socket.socketpair()
        self._reader.setblocking(False)
        writer.setblocking(False)
        self._wakeup = _core.WakeupSocket(writer.detach())
        self._waiting: dict[asyncio.Future[None], _core._Batch] = {}
        weakref.finalize(self, self._reader.close)

    async def wait(
        self, loop: asyncio.AbstractEventLoop, batch: _core._Batch, seconds: float
    ) -> None:
        if not self._waiting:
            # By number: given the socket, asyncio formats it for an error that it then ignores.
            loop.add_reader(self._reader.fileno(), self._on_wakeup)
        done, end = loop.create_future(), loop.time() + seconds
        self._waiting[done] = batch
        timer: asyncio.TimerHandle

        def look_at_the_time() -> None:
            nonlocal timer
            # In steps: a signal that comes just as the loop goes to sleep does not wake it.
            if (left := end - loop.time()) > 0:
                timer = loop.call_later(min(left, 0.1), look_at_the_time)
            else:
                _finish(done)

        timer = loop.call_later(min(seconds, 0.1), look_at_the_time)
        try:
            batch.wake_when_done(self._wakeup)
            await done
        finally:
            timer.cancel()
            del self._waiting[done]
            if not self._waiting and not loop.is_closed():
                loop.remove_reader(self._reader.fileno())

    def _on_wakeup(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(1 << 16)
        for done, batch in self._waiting.items():
            if batch.is_done():
                _finish(done)


def _finish(done: asyncio.Future[None]) -> None:
    if not done.done():
        done.set_result(None)


_wakers: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waker] = weakref.WeakKeyDictionary()
