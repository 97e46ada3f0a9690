"""What a pid means here. The same number is another process in each PID namespace."""

from __future__ import annotations

import os
from collections.abc import Iterator

from .._devices.processes import is_on_host

_FIRST_DRIVER_WITH_NAMESPACES = 565
_DEEPEST_TREE = 100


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


def lineage(pid: int) -> Iterator[int]:
    """The process, its parent, and so on, as far as /proc tells."""
    for _ in range(_DEEPEST_TREE):
        yield pid
        fields = _read(pid, "stat").rpartition(")")[2].split()
        if len(fields) < 2 or not (pid := int(fields[1])):
            return


def program_name(pid: int) -> str | None:
    return _read(pid, "comm").removesuffix("\n") or None


def _read(pid: int, name: str) -> str:
    try:
        if os.readlink("/proc/self") != str(os.getpid()):  # This /proc is another namespace's.
            return ""
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
