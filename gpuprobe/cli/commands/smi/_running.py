"""Prints a view once or in a loop, and gives nvidia-smi's exit status."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from ...._core import PATIENCE
from ...._quantities import plain
from ...._waiting import Deadline
from ....errors import DeviceNotFoundError, DriverTimeoutError, GpuLostError, GpuProbeError
from ..._options import finder_of
from ..._streams import say
from ._gpus import Gpus
from ._views import Output

View = Callable[[Gpus], Output]

# By NVML's code. nvidia-smi exits with most of them as they are.
_STATUSES = {code: code for code in (4, 8, 9, 12, 13, 15, 17, 18)} | {11: 10}


def print_view(options: argparse.Namespace, header: list[str], view: View) -> int:
    seconds = options.loop or (options.loop_ms or 0) / 1000
    problems: list[GpuProbeError] = []
    told: set[str] = set()
    try:
        with ExitStack() as stack:
            if seconds:
                stack.enter_context(_interrupted_by_signals())
            output = None
            while True:
                due = time.monotonic() + seconds
                gpus = Gpus(finder_of(options), options.id)
                if any(isinstance(each, DriverTimeoutError) for each in problems):
                    gpus.reading = Deadline(PATIENCE)  # The others keep their pace.
                lines, problems = view(gpus)
                problems += [x for x in gpus.unmatched if not isinstance(x, DeviceNotFoundError)]
                if output is None:  # Only now, so that a mistake does not empty an older file.
                    output, lines = stack.enter_context(_opened(options.filename)), header + lines
                print("".join(f"{line}\n" for line in lines), end="", file=output, flush=True)
                messages = dict.fromkeys(map(str, problems + gpus.unmatched))
                for message in messages:
                    if message not in told:
                        say(plain(message))
                told = {*messages}
                if not seconds:
                    break
                time.sleep(max(0, due - time.monotonic()))
    except KeyboardInterrupt:
        if not seconds:  # In a loop it is the usual way to leave.
            raise
    except GpuProbeError as error:
        say(str(error))
        return _status(error)
    return _status(problems[0]) if problems else 0


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """SIGINT is set too, since a script's `&` starts a command with it ignored."""
    import signal

    with ExitStack() as undo:
        for number in signal.SIGINT, signal.SIGTERM:
            undo.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@contextmanager
def _opened(name: str | None) -> Iterator[TextIO]:
    if name is None:
        yield sys.stdout
        return
    try:
        with open(name, "w", encoding="utf-8") as file:
            yield file
    except OSError as error:
        problem = f"Cannot write {name}: {error.strerror}. Choose another place with -f."
        raise GpuProbeError(problem) from None


def _status(error: GpuProbeError) -> int:
    if error.code in _STATUSES:
        return _STATUSES[error.code]
    if isinstance(error, GpuLostError):
        return 15
    return 6 if isinstance(error, DeviceNotFoundError) else 255
