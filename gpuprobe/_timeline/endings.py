"""How a job ended, in words."""

from __future__ import annotations

import inspect
import itertools
import os
import re
import signal
import sys
import threading
from collections.abc import Iterable
from traceback import format_exception_only, walk_stack, walk_tb
from types import FrameType

from .._secrets import HIDDEN, without_secrets

FINISHED = "it finished"
EXITED = "the program exited"  # The core adds the status.

_LONGEST_MESSAGE = 800


def stopped_by(name: str) -> str:
    return f"it was stopped by {name}"


def signal_name(number: int) -> str | None:
    names: dict[int, str] = {each: each.name for each in signal.Signals}
    first, last = (getattr(signal, name, 0) for name in ("SIGRTMIN", "SIGRTMAX"))
    return f"SIGRTMIN+{number - first}" if first < number < last else names.get(number)


def ending_of(error: BaseException, clean_exit: str = FINISHED) -> str:
    """For an exception that ends the job. `clean_exit` stands for sys.exit() with status 0."""
    if isinstance(error, GeneratorExit):  # The generator's consumer has had enough.
        return clean_exit
    # By name, since Python 3.10 has the class only from a backport.
    while any(each.__name__ == "BaseExceptionGroup" for each in type(error).__mro__):
        error = error.exceptions[0]  # type: ignore[attr-defined]
    places = [*walk_tb(error.__traceback__)]
    where = "".join(
        f" in {frame.f_code.co_name} ({os.path.basename(frame.f_code.co_filename)}, line {line})"
        for frame, line in places[-1:]
    )
    if type(error).__name__ == "SIGTERMException":  # Lightning's, which exits with status 0.
        return stopped_by("SIGTERM")
    if not isinstance(error, SystemExit) or (type(error) is not SystemExit and not error.code):
        return f"it raised {_summary(error)}{where}"
    status = error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)
    cause = _signal_handled_in(frame for frame, _ in places)
    if cause or isinstance(error.__context__, KeyboardInterrupt):
        return f"{stopped_by(cause or 'SIGINT')}, and exited with status {status}"
    if not (status or error.code):
        return clean_exit
    why = "" if isinstance(error.code, int) else f" ({_summary(error).partition(': ')[2]})"
    return f"it exited with status {status}{why}{where}"


def ending_now(earlier: BaseException | None) -> str:
    """For a `stop()`, which may stand in a `finally` or a handler.

    `earlier` is the exception that was being handled at the start.
    """
    handlers = _handlers().values()
    # Looking at any other frame's variables could keep its tensors alive.
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code in handlers)
    if cause := _signal_handled_in(frames):
        return stopped_by(cause)
    if (error := sys.exc_info()[1]) and error is not earlier:
        return ending_of(error)
    main = threading.main_thread()
    is_exiting = threading.get_ident() == main.ident and not main.is_alive()
    return ending_at_exit() if is_exiting else FINISHED


def ending_at_exit() -> str:
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    return ending_of(error) if error else EXITED


def ending_of_worker(earlier: BaseException | None) -> str:
    """For multiprocessing's finalizers. Up to Python 3.11 they run in the worker's `finally`."""
    error = sys.exc_info()[1]
    return ending_of(error, EXITED) if error and error is not earlier else EXITED


def _summary(error: BaseException) -> str:
    # A SyntaxError's first lines quote the source.
    lines = [line for line in format_exception_only(error) if not line.startswith(" ")]
    kind, colon, message = lines[0].strip().partition(": ")
    functions = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)]
    if isinstance(error, OSError) and functions[-1:] == ["_execute_child"]:
        # subprocess has taken a whole command line for the program's name.
        message = re.sub(r"""(: b?['"]\S*) .*""", rf"\1 {HIDDEN}'", message)
    return f"{kind}{colon}{without_secrets(message)}"[:_LONGEST_MESSAGE]


def _handlers() -> dict[int, object]:
    """The code of each signal's handler, or None."""
    return {n: getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()}


def _signal_handled_in(frames: Iterable[FrameType]) -> str | None:
    """Python gives a handler the signal's number, and the frame that it has interrupted."""
    for frame in frames:
        given = inspect.getargvalues(frame)
        rest = given.locals.get(given.varargs or "")
        values = [*map(given.locals.get, given.args), *(rest if isinstance(rest, tuple) else ())]
        for number, interrupted in itertools.pairwise(values):
            if isinstance(number, int) and isinstance(interrupted, FrameType):
                return signal_name(number) or f"signal {number}"
        # A handler may have deleted them. One that still has them was called by the program.
        if any(name and name not in given.locals for name in (*given.args, given.varargs)):
            numbers = sorted(n for n, code in _handlers().items() if code is frame.f_code)
            if names := [*filter(None, map(signal_name, numbers))]:
                return " or ".join(names)
    return None
