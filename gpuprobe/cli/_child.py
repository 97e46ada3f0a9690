"""Runs another program in the foreground, as if gpuprobe were not in between."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

_FORWARDED = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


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
        status = child.wait()
    except OSError as error:
        print(f"gpuprobe: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _came_from_terminal(number: int) -> bool:
    """A terminal sends its keys' signals to the whole foreground group, the command included."""
    if signal.Signals(number).name not in ("SIGINT", "SIGQUIT"):
        return False
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
