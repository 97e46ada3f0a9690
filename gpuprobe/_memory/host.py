"""The host's memory, against the limit that this process would reach first."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .._devices.sysfs import cgroup_root

_PROC = "/proc"
_UNLIMITED = 2**62  # Version 1 writes "no limit" as a number just under 2**63.


class HostMemory(NamedTuple):
    """In bytes. Page cache that the kernel can drop is not `used`."""

    used: int
    limit: int


class _Version(NamedTuple):
    mount: str
    limit: str
    usage: str
    droppable: tuple[str, ...]  # Lines of memory.stat. Shared memory is on neither list of files.


_V1 = _Version(
    "/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_V2 = _Version(
    "", "memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")
)


def host_memory() -> HostMemory | None:
    """Of this process's cgroup, its ancestors and the host, the one with the least room left.

    It never raises.
    """
    found = [*(_of_cgroup(*each) for each in _cgroups()), _of_host()]
    return min(filter(None, found), key=lambda each: each.limit - each.used, default=None)


def _cgroups() -> Iterator[tuple[str, _Version]]:
    """Up to the mount itself, which in a container is its own cgroup, whatever the path says."""
    for line in _read(f"{_PROC}/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        version, names = _V1 if controllers else _V2, [*filter(None, path.split("/"))]
        if ".." not in names:  # Or we were moved out of what is mounted here.
            mount = cgroup_root() + version.mount
            for depth in range(len(names), -1, -1):
                yield "/".join([mount, *names[:depth]]), version


def _of_cgroup(folder: str, version: _Version) -> HostMemory | None:
    with suppress(ValueError):  # The file is missing, or says "max".
        limit = int(_read(f"{folder}/{version.limit}"))
        if 0 < limit < _UNLIMITED:
            usage, stat = int(_read(f"{folder}/{version.usage}")), _read(f"{folder}/memory.stat")
            used = usage - sum(_number(stat, name) or 0 for name in version.droppable)
            return HostMemory(min(max(used, 0), limit), limit)
    return None


def _of_host() -> HostMemory | None:
    if sys.platform != "linux":
        with suppress(Exception):
            import psutil

            memory = psutil.virtual_memory()
            return HostMemory(memory.total - memory.available, memory.total)
    text = _read(f"{_PROC}/meminfo")
    total, available = _number(text, "MemTotal:"), _number(text, "MemAvailable:")
    if not total or available is None:
        return None
    return HostMemory(max(total - available, 0) * 1024, total * 1024)


def _number(text: str, name: str) -> int | None:
    """From the line that starts with `name`."""
    words = f"\n{text}".partition(f"\n{name} ")[2].split(maxsplit=1)
    return int(words[0]) if words and words[0].isdecimal() else None


def _read(path: str) -> str:
    """Empty if it cannot be read. This takes a third of the time that `open` does."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.fsdecode(os.read(descriptor, 1 << 14))
        finally:
            os.close(descriptor)
    except OSError:
        return ""
