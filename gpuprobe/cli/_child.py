"""Runs another program in the foreground, as if gpuprobe were not in between."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from .. import _core
from .._threads import start_thread
from ..errors import HostError
from ._streams import CannotRun, say

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SI_KERNEL = 0x80
_TICK = 0.05  # Seconds.


def check_program(program: str) -> None:
    """A typing mistake need not wait for whatever comes before the command's start."""
    if shutil.which(program):
        return
    if os.path.exists(program):
        raise CannotRun(program, "it is not executable", 126)
    raise CannotRun(program, "not found", 127)


def run_command(
    command: Sequence[str],
    on_start: Callable[[int], None] = lambda pid: None,
    on_signal: Callable[[int], None] = lambda number: None,
) -> int:
    """The command's exit status as a shell gives it: 128 + N after signal N."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        on_signal(number)
        if child is None:
            early.append(number)
        elif not _came_from_terminal(number):
            _send(child, number)

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    # A signal that we were told to ignore, as by nohup, stays ignored in the command.
    before = {
        number: signal.signal(number, forward)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        child = _start(command)
        _core.note_child(child.pid)
        on_start(child.pid)
        for number in early:
            _send(child, number)
        with suppress(HostError):  # The handlers are enough.
            _forward_by_sender(child, before, on_signal)
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _start(command: Sequence[str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, close_fds=False)
    except OSError as error:
        is_missing, cause = error.errno == errno.ENOENT, f"{error.strerror}."
        if is_missing and shutil.which(command[0]):
            cause = "its interpreter is missing. Check its #! line, and that it has no CRLF."
        elif error.errno == errno.ENOEXEC:
            cause += " A script needs a #! line, and a program must be built for this machine."
        raise CannotRun(command[0], cause, 127 if is_missing else 126) from None


def _send(child: subprocess.Popen[bytes], number: int) -> None:
    try:
        child.send_signal(number)
    except PermissionError:  # It has become another user's, and must still be waited for.
        say(f"cannot pass on {signal.Signals(number).name}. Send it to pid {child.pid} as root.")


def _forward_by_sender(
    child: subprocess.Popen[bytes], numbers: Collection[int], on_signal: Callable[[int], None]
) -> None:
    """Linux tells a key's signal from kill's. A handler cannot, and gets only what this misses."""
    if sys.platform != "linux":
        return
    # Not sigtimedwait: when a suspension outlasts its timeout, Python returns a made-up signal.
    with _ticking(signal.SIGCHLD):
        while child.poll() is None:
            info = signal.sigwaitinfo([*numbers, signal.SIGCHLD])
            if info.si_signo == signal.SIGCHLD:
                continue
            on_signal(info.si_signo)
            if not (info.si_code == _SI_KERNEL and _came_from_terminal(info.si_signo)):
                _send(child, info.si_signo)


@contextmanager
def _ticking(number: int) -> Iterator[None]:
    """Keeps waking this thread's wait, since another thread may take the signal that it awaits."""
    waiter, done = threading.get_ident(), threading.Event()

    def tick() -> None:
        while not done.wait(_TICK):
            signal.pthread_kill(waiter, number)

    ticker = threading.Thread(target=tick)
    start_thread(ticker)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        yield
    finally:
        done.set()
        ticker.join()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _came_from_terminal(number: int) -> bool:
    """A terminal sends its keys' signals to the whole foreground group, the command included."""
    if signal.Signals(number).name not in ("SIGINT", "SIGQUIT"):
        return False
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
