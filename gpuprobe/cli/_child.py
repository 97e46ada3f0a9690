"""Runs another program in the foreground, as if gpuprobe were not in between."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Collection, Sequence

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SI_KERNEL = 0x80


def run_command(command: Sequence[str]) -> int:
    """The command's exit status as a shell gives it: 128 + N after signal N."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif not _came_from_terminal(number):
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    # A signal that we were told to ignore, as by nohup, stays ignored in the command.
    before = {
        number: signal.signal(number, forward)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        child = subprocess.Popen(command, close_fds=False)
        for number in early:
            child.send_signal(number)
        _forward_by_sender(child, before)
        status = child.wait()
    except OSError as error:
        print(f"gpuprobe: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _forward_by_sender(child: subprocess.Popen[bytes], numbers: Collection[int]) -> None:
    """Linux tells a key's signal from kill's. A handler cannot, and gets only what this misses."""
    while sys.platform == "linux" and child.poll() is None:
        info = signal.sigtimedwait(numbers, 0.02)
        if info and (info.si_code != _SI_KERNEL or not _came_from_terminal(info.si_signo)):
            child.send_signal(info.si_signo)


def _came_from_terminal(number: int) -> bool:
    """A terminal sends its keys' signals to the whole foreground group, the command included."""
    if signal.Signals(number).name not in ("SIGINT", "SIGQUIT"):
        return False
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
