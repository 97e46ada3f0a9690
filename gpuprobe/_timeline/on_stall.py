"""What Python does about a stall that the core has noticed."""

from __future__ import annotations

import faulthandler
import functools
import inspect
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from traceback import walk_stack
from typing import Literal

from .. import _core
from .._secrets import without_secrets
from .._threads import start_thread
from ..errors import GpuProbeError
from .findings import TimelineFinding
from .reading import Record, event_line, read_array
from .stall import stall_of
from .stalled_ranks import stalled
from .torch_watch import enqueued_collectives

OnStall = Callable[[TimelineFinding], object] | Callable[[], object] | Literal["abort"] | None

_MOST_THREADS, _MOST_FRAMES = 32, 60


def python_stacks() -> str:
    """The other threads', in faulthandler's form. It has no variable and no line of source."""
    names = {each.ident: without_secrets(each.name) for each in threading.enumerate()}
    frames, main = sys._current_frames(), threading.main_thread().ident
    frames.pop(threading.get_ident())
    return "\n".join(
        f"Thread {names.get(thread, thread)} (most recent call first):\n"
        + "".join(
            f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n'
            for frame, line in islice(walk_stack(frames[thread]), _MOST_FRAMES)
        )
        for thread in sorted(frames, key=lambda each: each == main)[-_MOST_THREADS:]
    )


@functools.cache
def stack_dump(pid: int) -> tuple[int, int]:
    """A signal that makes faulthandler write the stacks without the GIL, and the pipe they go to.

    A real-time signal leaves alone the program's own use of faulthandler, and its one timer.
    """
    first, last = (getattr(signal, name, 0) for name in ("SIGRTMIN", "SIGRTMAX"))
    for number in range(last - 2, first, -1):
        if signal.getsignal(number) == signal.SIG_DFL:
            reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            faulthandler.register(number, writing, all_threads=True)
            return number, reading
    return 0, -1


def answer_stall(timeline: _core.Timeline, number: int, now: float, on_stall: OnStall) -> None:
    record = read_array(timeline.text(False))
    if record.progress["stall"]["until"] is None:  # Or the stacks would be of another moment.
        args = {"number": number, "text": python_stacks(), "enqueued": enqueued_collectives()}
        timeline.keep("stacks", event_line("M", "gpuprobe_stacks", now, args) + ",\n")
        record.progress["stacks"] = args
    # A handler or a function that blocks would otherwise pass for a held GIL.
    with suppress(GpuProbeError):
        start_thread(threading.Thread(target=_tell, args=[record, on_stall], daemon=True))


def _tell(record: Record, on_stall: OnStall) -> None:
    logger = logging.getLogger("gpuprobe")
    finding, stall = stalled([record], [True]), stall_of(record)
    assert finding and stall
    logger.warning("gpuprobe: %s\n%s", finding.message, stall.stacks.rstrip())
    if callable(on_stall):
        try:
            on_stall(*[finding] * _takes_an_argument(on_stall))
        except Exception:
            logger.exception("gpuprobe: on_stall has failed.")


def _takes_an_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some of C's functions do not say.
        pass
    return True
