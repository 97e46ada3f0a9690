"""The processes on a GPU, and their names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from .. import _core
from ..errors import GpuProbeError
from .device import Device

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # The kernel fixes this number.
_SPACED_PATH = r"/\S+(?:(?: [\w()][\w().]{0,15}){1,3}/[\w.+/-]+)+(?!\S)"


class ProcessLists:
    """Making one asks the workers for each device's list. Then `wait`, or yield `readout`."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self._devices = tuple(devices)
        self.readout = _core.ProcessReadout(self._devices)

    def wait(self, seconds: float) -> ProcessLists:
        self.readout.wait(seconds)
        return self

    def __getitem__(self, gpu: Device) -> _core._Outcome[list[_core._NamedProcess]]:
        """Its value is empty where its status is not 0."""
        return self.readout.outcome(self._devices.index(gpu))


def listing_error(status: int, gpu: Device) -> GpuProbeError:
    return _core.make_error(status, "list the processes", gpu)


def is_on_host() -> bool:
    """Whether this process is known to be in the host's PID namespace."""
    return _link("/proc/self/ns/pid") == _HOST_PID_NAMESPACE


def is_same_process_here(pid: int) -> bool:
    """Inside a container the driver may give the host's pids, which name other processes here."""
    return _link("/proc/self/ns/pid") in (_HOST_PID_NAMESPACE, "") or _has_gpu_open(pid)


def process_name(pid: int, command: str | None) -> str | None:
    """The program's name, unless that may be a stranger's."""
    return _program(command, pid) if command and is_same_process_here(pid) else None


def _program(command: str, pid: int = 0) -> str:
    """The driver gives the program's path, which may have spaces, and at times its arguments.

    Those can hold secrets. So a word is part of the path only if it looks like a folder, and the
    kernel has no other name for the process.
    """
    if command[1:3] == ":\\":  # Windows gives no arguments.
        return command.rpartition("\\")[2]
    path = command.partition(" ")[0]
    spaced = not os.path.dirname(path).endswith("bin") and re.match(_SPACED_PATH, command)
    if spaced and os.path.basename(spaced[0]).startswith(_kernels_name(pid)):
        path = spaced[0]
    # A program that sets its own title may write "[celeryd: worker]" or "postgres: writer".
    return os.path.basename(path).strip("[]").removesuffix(":")


def label(process: _core._NamedProcess) -> str:
    """Such as `pid 7 ('python')`."""
    name = process_name(process.pid, process.command)
    return f"pid {process.pid} ({name!r})" if name else f"pid {process.pid}"


def largest_first(processes: list[_core._NamedProcess]) -> list[_core._NamedProcess]:
    return sorted(processes, key=lambda process: -(process.used_memory or 0))


def computes(process: _core._NamedProcess) -> bool:
    """A display server does not, nor does the MPS server, whose clients are listed themselves."""
    return not (process.is_graphics_only or process.is_mps_server)


def _kernels_name(pid: int) -> str:
    """Its first 15 bytes. Unlike the command line, reading it cannot hang."""
    try:
        with open(f"/proc/{pid}/comm", errors="ignore") as file:
            return file.read().rstrip("\n")
    except OSError:
        return ""


def _has_gpu_open(pid: int) -> bool:
    folder = f"/proc/{pid}/fd"
    try:
        return any(_link(f"{folder}/{fd}").startswith("/dev/nvidia") for fd in os.listdir(folder))
    except OSError:
        return False


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""
