"""What a pid means here. The same number is another process in each PID namespace."""

from __future__ import annotations

import os

from .._devices.processes import is_on_host

_FIRST_DRIVER_WITH_NAMESPACES = 565  # As in csrc/nvml/sources/ownership.cpp.


def pid_namespace() -> int:
    """Ours, or 0 if that cannot be told."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0


def is_our_namespace(namespace: int) -> bool:
    return namespace == pid_namespace() != 0


def driver_gives_our_pids(driver_major: int) -> bool:
    """In a container, an older driver gives the host's pids, or no sizes."""
    return is_on_host() or driver_major >= _FIRST_DRIVER_WITH_NAMESPACES


def program_name(pid: int) -> str | None:
    try:
        if os.readlink("/proc/self") != str(os.getpid()):  # This /proc is another namespace's.
            return None
        with open(f"/proc/{pid}/comm", "rb") as file:
            # A program that sets its title can leave the start of its arguments here.
            return file.read().decode(errors="replace").removesuffix("\n").partition(" ")[0] or None
    except OSError:
        return None
